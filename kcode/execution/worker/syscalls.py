"""The system calls that a program may make, as `name:number on x86-64:number on arm64`."""

from __future__ import annotations

# Files (which Landlock or the private root confine), memory, waiting, time, and facts about itself.
ALLOWED = """
    read:0:63 write:1:64 readv:19:65 writev:20:66 pread64:17:67 pwrite64:18:68 lseek:8:62
    sendfile:40:71 close:3:57 dup:32:23 dup2:33:- dup3:292:24 pipe:22:- pipe2:293:59 flock:73:32
    fsync:74:82 fdatasync:75:83 ftruncate:77:46 stat:4:- fstat:5:80 lstat:6:- newfstatat:262:79
    statx:332:291 statfs:137:43 fstatfs:138:44 access:21:- faccessat:269:48 faccessat2:439:439
    readlink:89:- readlinkat:267:78 getdents64:217:61 getcwd:79:17 chdir:80:49 fchdir:81:50
    umask:95:166 mkdir:83:- mkdirat:258:34 rmdir:84:- unlink:87:- unlinkat:263:35 rename:82:-
    renameat:264:38 renameat2:316:276 link:86:- linkat:265:37 symlink:88:- symlinkat:266:36
    getxattr:191:8 lgetxattr:192:9 fgetxattr:193:10 listxattr:194:11 llistxattr:195:12
    flistxattr:196:13 brk:12:214 mmap:9:222 munmap:11:215 mremap:25:216 mprotect:10:226
    madvise:28:233 msync:26:227 futex:202:98 set_robust_list:273:99 set_tid_address:218:96
    rseq:334:293 membarrier:324:283 sched_yield:24:124 sched_getaffinity:204:123 getcpu:309:168
    poll:7:- ppoll:271:73 select:23:- pselect6:270:72 epoll_create1:291:20 epoll_ctl:233:21
    epoll_wait:232:- epoll_pwait:281:22 eventfd2:290:19 sendto:44:206 recvfrom:45:207
    recvmsg:47:212
    getsockname:51:204 getpeername:52:205 getsockopt:55:209 shutdown:48:210 rt_sigaction:13:134
    rt_sigprocmask:14:135 rt_sigreturn:15:139 rt_sigpending:127:136 rt_sigsuspend:130:133
    rt_sigtimedwait:128:137 sigaltstack:131:132 restart_syscall:219:128 pause:34:- alarm:37:-
    getitimer:36:102 setitimer:38:103 nanosleep:35:101 clock_nanosleep:230:115
    clock_gettime:228:113 clock_getres:229:114 gettimeofday:96:169 time:201:- times:100:153
    getpid:39:172 gettid:186:178 getppid:110:173 getpgrp:111:- getuid:102:174 geteuid:107:175
    getgid:104:176 getegid:108:177 getgroups:115:158 getrlimit:97:163 setrlimit:160:164
    getrusage:98:165 getrandom:318:278 sysinfo:99:179 uname:63:160 wait4:61:260 exit:60:93
    exit_group:231:94
"""

# Landlock does not cover a file's mode and times. These succeed and change nothing, which is
# enough for `shutil.copy` to work in the scratch folder.
IGNORED = """
    chmod:90:- fchmod:91:52 fchmodat:268:53 utime:132:- utimes:235:- utimensat:280:88
"""

# Allowed with some arguments only.
CHECKED = """
    clone:56:220 open:2:- openat:257:56 kill:62:129 tgkill:234:131 prlimit64:302:261 fcntl:72:25
    ioctl:16:29 socketpair:53:199
"""

# What it takes to turn into another program. Only a launcher has these, and `execve` only once.
LAUNCHING = "execve:59:221 arch_prctl:158:-"

# Beside `clone`, what it takes to start a program. Only a compiler that runs its linker has these.
STARTING = f"fork:57:- vfork:58:- {LAUNCHING}"

# Beside `clone`, what it takes to fork a process that binds itself further.
FORKING = "fork:57:- setpgid:109:154 prctl:157:167"

# For each machine, its column above and the AUDIT_ARCH value by which seccomp knows it.
MACHINES = {"x86_64": (1, 0xC000003E), "aarch64": (2, 0xC00000B7)}


def numbers(table: str, machine: str) -> dict[str, int]:
    """The calls of a table that exist on a machine.

    >>> numbers("open:2:- openat:257:56", "aarch64")
    {'openat': 56}
    """
    column, _ = MACHINES[machine]
    rows = [entry.split(":") for entry in table.split()]
    return {row[0]: int(row[column]) for row in rows if row[column] != "-"}
