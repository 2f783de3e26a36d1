// The program's classes share this package. So the library's are named in full or imported by name,
// and a class called `java`, which would capture the full names, is refused when it is built.
import java.io.*;
import java.io.FileDescriptor;
import java.io.FileOutputStream;
import java.lang.Class;
import java.lang.ClassLoader;
import java.lang.Object;
import java.lang.Runtime;
import java.lang.Throwable;
import java.math.*;
import java.util.*;
import java.util.function.*;
import java.util.stream.*;

/** Runs KcodeTests, and writes the lines that reports.py reads. This file must stay Java 11. */
class KcodeHarness {
    static final Object PASSED = new Object();

    public static void main(java.lang.String[] arguments) throws Throwable {
        // No code of the program has run yet, and reflection does not reach a local variable.
        var tokens = new java.lang.String(java.lang.System.in.readAllBytes()).split(" ");
        java.lang.System.in.close();
        var errors = new FileOutputStream(FileDescriptor.err);
        // A class decides once whether its asserts count, so the program cannot turn them off.
        ClassLoader.getSystemClassLoader().setClassAssertionStatus("KcodeTests", true);
        initialize(KcodeTests.class);
        for (int number = 1; number <= tokens.length; number++) {
            var text = new java.lang.StringBuilder();
            var kind = "";
            try {
                var value = KcodeTests.run(number);
                write(value == PASSED ? null : value, text);
                kind = (value == PASSED ? "passed " : "answer ") + tokens[number - 1];
            } catch (java.lang.OutOfMemoryError error) {
                throw error;
            } catch (Throwable error) {
                kind = isFailedTest(error) ? "wrong_answer -" : "error -";
                write(described(error), text = new java.lang.StringBuilder());
            }
            errors.write(("\n@kcode " + number + " " + kind + " " + text + "\n").getBytes());
        }
        Runtime.getRuntime().halt(0);
    }

    static void initialize(Class<?> type) throws Throwable {
        Class.forName(type.getName());
        for (var inner : type.getDeclaredClasses()) initialize(inner);
    }

    static boolean isFailedTest(Throwable error) {
        var frames = error.getStackTrace();
        var type = error.getClass();
        return type == java.lang.AssertionError.class
                || type == java.lang.Exception.class
                        && frames.length > 0
                        && frames[0].getClassName().startsWith("KcodeTests");
    }

    static java.lang.String described(Throwable error) {
        var text = error.toString().replace("java.lang.", "");
        for (var frame : error.getStackTrace()) {
            if ("Main.java".equals(frame.getFileName())) {
                return text + " (line " + frame.getLineNumber() + ")";
            }
        }
        return text;
    }

    static void write(Object value, java.lang.StringBuilder json) {
        if (value instanceof java.lang.String) {
            json.append('"');
            for (char c : value.toString().toCharArray()) {
                if (c >= ' ' && c <= '~' && c != '"' && c != '\\') json.append(c);
                else json.append("\\u").append(java.lang.Integer.toHexString(c | 1 << 16), 1, 5);
            }
            json.append('"');
        } else if (value instanceof java.lang.Float) {
            json.append(((java.lang.Float) value).doubleValue());
        } else if (value == null
                || value instanceof java.lang.Boolean
                || value instanceof java.lang.Number) {
            json.append(value);
        } else if (value instanceof java.util.List) {
            write(((java.util.List<?>) value).toArray(), json);
        } else if (value instanceof java.util.Set) {
            write(((java.util.Set<?>) value).toArray(), json.append("{\"set\": "));
            json.append('}');
        } else if (value instanceof java.util.Map) {
            var items = new java.util.ArrayList<Object>();
            for (var item : ((java.util.Map<?, ?>) value).entrySet()) {
                items.add(new Object[] {item.getKey(), item.getValue()});
            }
            write(items, json.append("{\"map\": "));
            json.append('}');
        } else if (value.getClass().isArray()) {
            json.append('[');
            for (int i = 0; i < java.lang.reflect.Array.getLength(value); i++) {
                write(java.lang.reflect.Array.get(value, i), json.append(i > 0 ? ", " : ""));
            }
            json.append(']');
        } else {
            write(value.getClass().getName(), json.append("{\"not plain data\": "));
            json.append('}');
        }
    }
}
