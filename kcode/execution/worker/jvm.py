"""Runs a Java program inside the jail, which lets no other program start, not even `java`.

So the worker loads the JVM as a library, and each jailed fork creates a fresh one through JNI.
"""

from __future__ import annotations

import base64
import ctypes
import os
import re
import sys
import threading
from ctypes import byref, c_char_p, c_int, c_void_p
from pathlib import Path
from typing import Any

from .child import Ending

OWN_MB = 1024
"""Address space beside the heap, for the JVM itself and for the stacks of threads."""

_MAIN_STACK_BYTES = 8 << 20
_JAR = ".program.jar"
_OPTIONS = f"""
    -Djava.class.path={_JAR} -Dsun.java.launcher=kcode -Djava.io.tmpdir=. -Djava.awt.headless=true
    -Dfile.encoding=UTF-8 -Dstdout.encoding=UTF-8 -Dstderr.encoding=UTF-8
    -Duser.language=en -Duser.country=US -Duser.timezone=UTC
    -XX:+UseSerialGC -XX:TieredStopAtLevel=1 -XX:ActiveProcessorCount=1 -Xshare:auto -Xms32m -Xrs
    -XX:ReservedCodeCacheSize=32m -XX:CompressedClassSpaceSize=32m -XX:NewRatio=7
    -XX:-UsePerfData -XX:-UseContainerSupport -XX:+DisableAttachMechanism
    -Xlog:disable -XX:+DisplayVMOutputToStderr -XX:+SuppressFatalErrorMessage
"""

# Places in JNI's two tables of functions, which its specification fixes.
_FIND_CLASS, _EXCEPTION_OCCURRED = 6, 15
_GET_STATIC_METHOD, _CALL_STATIC, _NEW_ARRAY = 113, 143, 172
_DESTROY, _DETACH = 3, 5
_JNI_10 = 0xA0000

_UNCAUGHT = re.compile(r'Exception in thread "[^"\n]*" (?:java\.lang\.)?(.*)((?:\n\tat .*)*)')
_OWN_FRAME = re.compile(r"\tat [^/\n]*\.java:(\d+)\)")  # The library's begin with `module/`.


class _Option(ctypes.Structure):
    _fields_ = (("text", c_char_p), ("extra", c_void_p))


class _Arguments(ctypes.Structure):
    _fields_ = (
        ("version", c_int),
        ("count", c_int),
        ("options", ctypes.POINTER(_Option)),
        ("ignore_unrecognized", ctypes.c_bool),
    )


class Jvm:
    """A JDK, loaded and not started. `paths` are what it needs to read."""

    def __init__(self, home: str, heap_mb: int) -> None:
        folders = [Path(home, "lib"), Path(home, "conf")]
        # Linux distributions keep some of its files elsewhere, and link to them.
        links = [p for folder in folders for p in folder.rglob("*") if p.is_symlink()]
        self.paths = [*map(str, folders), *(str(p.resolve()) for p in links if os.path.isfile(p))]
        self._options = [*_OPTIONS.split(), f"-Xmx{heap_mb}m"]
        suffix = "dylib" if sys.platform == "darwin" else "so"
        self._library = ctypes.CDLL(f"{home}/lib/server/libjvm.{suffix}", ctypes.RTLD_GLOBAL)
        for name in ("java", "jimage", "zip", "net", "nio"):  # What these link to may be anywhere.
            ctypes.CDLL(f"{home}/lib/lib{name}.{suffix}")

    def run(self, jar: str, main: str) -> None:
        """As `java -cp JAR MAIN` would. The jar is in base 64. Ends the process."""
        Path(_JAR).write_bytes(base64.b64decode(jar))
        # The JVM can guard the stack of any thread but a process's first.
        threading.stack_size(_MAIN_STACK_BYTES)
        thread = threading.Thread(target=self._launch, args=(main,))
        thread.start()
        thread.join()
        os._exit(1)

    def _launch(self, main: str) -> None:
        options = (_Option * len(self._options))(*(_Option(o.encode()) for o in self._options))
        arguments = _Arguments(_JNI_10, len(options), options, False)
        machine, jni = c_void_p(), c_void_p()
        if self._library.JNI_CreateJavaVM(byref(machine), byref(jni), byref(arguments)):
            return
        owner = _call(jni, _FIND_CLASS, main.encode())
        signature = b"([Ljava/lang/String;)V"
        if owner and (method := _call(jni, _GET_STATIC_METHOD, owner, b"main", signature)):
            strings = _call(jni, _NEW_ARRAY, 0, _call(jni, _FIND_CLASS, b"java/lang/String"), None)
            _call(jni, _CALL_STATIC, owner, method, byref(c_void_p(strings)))
        failed = _call(jni, _EXCEPTION_OCCURRED)
        _call(machine, _DETACH)  # Prints the exception.
        _call(machine, _DESTROY)  # Waits for the other threads, and runs the shutdown hooks.
        os._exit(1 if failed else 0)

    @staticmethod
    def explained(ending: Ending) -> Ending:
        """Reports the uncaught exception that the JVM printed.

        Java exits with 0 after one outside the main thread, so there only lack of memory counts.
        """
        errors = ending.errors[-(1 << 18) :].decode(errors="replace")
        uncaught = _UNCAUGHT.findall(errors)
        if any(text.startswith("OutOfMemoryError") for text, _ in uncaught) or (
            "OutOfMemoryError thrown from the UncaughtExceptionHandler" in errors
        ):
            return ending._replace(report=b"out_of_memory ")
        if ending.status and uncaught:
            text, frames = uncaught[-1]
            where = f" (line {frame[1]})" if (frame := _OWN_FRAME.search(frames)) else ""
            return ending._replace(report=f"error {text[:160]}{where}".encode())
        if ending.status and errors.startswith("Error occurred during initialization"):
            return ending._replace(report=f"error {errors}".encode())
        return ending


def _call(interface: c_void_p, place: int, *arguments: Any) -> Any:
    """A JNI interface points to a table of functions, each of which takes the interface first."""
    table = ctypes.cast(interface, ctypes.POINTER(ctypes.POINTER(c_void_p)))[0]
    function = ctypes.CFUNCTYPE(c_void_p, *[c_void_p] * (1 + len(arguments)))(table[place])
    return function(interface, *arguments)
