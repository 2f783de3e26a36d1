import static java.nio.charset.StandardCharsets.UTF_8;

import com.sun.source.tree.ClassTree;
import com.sun.source.tree.CompilationUnitTree;
import com.sun.source.tree.MethodTree;
import com.sun.source.tree.Tree;
import com.sun.source.util.JavacTask;
import com.sun.source.util.TaskEvent;
import com.sun.source.util.TaskListener;
import java.io.*;
import java.net.URI;
import java.time.Duration;
import java.util.*;
import java.util.concurrent.*;
import java.util.regex.Pattern;
import java.util.zip.ZipEntry;
import java.util.zip.ZipOutputStream;
import javax.lang.model.element.Modifier;
import javax.tools.*;

/**
 * A warm Java compiler: a worker of kcode.execution.pool. It runs nothing and writes no file.
 *
 * <p>A request is {"check": SOURCE} or {"build": SOURCE}, in base 64. The answer holds "line" and
 * "error" if the source does not compile, and otherwise, for a build, its "jar" and "main" class.
 * A build may also have "tests", a second source, and an error in that one has "tests" set.
 * The first argument is the CPU seconds that one source may take. This file must stay Java 11.
 */
public class CompileWorker {
    // Joining strings inline spares each run the JVM's slow set-up of the newer way.
    static final List<String> OPTIONS = List.of(
            "-proc:none", "-Xlint:none", "-nowarn", "-Xmaxerrs", "10000", "-XDstringConcat=inline");
    static final long STACK_BYTES = 8 << 20;
    static final Pattern STACK_TRACE = Pattern.compile("(?m)^(?:\\w+\\.)+(\\w+)");
    static final JavaCompiler JAVAC = ToolProvider.getSystemJavaCompiler();
    static final StandardJavaFileManager LIBRARY =
            JAVAC.getStandardFileManager(null, Locale.ROOT, UTF_8);

    public static void main(String[] arguments) throws Exception {
        ProcessHandle.current().parent().ifPresent(p -> p.onExit().thenRun(() -> System.exit(0)));
        LIBRARY.setLocation(StandardLocation.CLASS_PATH, List.of());
        LIBRARY.setLocation(StandardLocation.SOURCE_PATH, List.of());
        var thread = Executors.newSingleThreadExecutor(r -> new Thread(null, r, "", STACK_BYTES));
        var requests = new BufferedReader(new InputStreamReader(System.in, UTF_8));
        send(Map.of(
                "home", System.getProperty("java.home"),
                "version", System.getProperty("java.version")));
        for (String line; (line = requests.readLine()) != null; ) {
            String[] parts = line.split("\"");
            var sources = new ArrayList<Source>();
            for (int i = 3; i < parts.length; i += 4) {
                String text = new String(Base64.getDecoder().decode(parts[i]), UTF_8);
                sources.add(new Source(i == 3 ? "Main" : "Tests", text));
            }
            var answer = thread.submit(() -> compile(sources, parts[1].equals("build")));
            send(await(answer, Long.parseLong(arguments[0])));
        }
        System.exit(0);
    }

    /** A thread cannot be stopped, and a crash may spoil anything, so either is the last answer. */
    static Map<String, ?> await(Future<Map<String, Object>> answer, long seconds)
            throws Exception {
        for (Duration start = null; ; ) {
            try {
                return answer.get(100, TimeUnit.MILLISECONDS);
            } catch (TimeoutException stillWorking) {
                Duration used = ProcessHandle.current().info().totalCpuDuration().orElseThrow();
                start = start == null ? used : start;
                if (used.minus(start).getSeconds() >= seconds) {
                    String error = "the compiler used more than " + seconds + " s of CPU time";
                    return Map.of("error", error, "last", true);
                }
            } catch (ExecutionException crash) {
                return crashed(name(crash));
            }
        }
    }

    static Map<String, Object> compile(List<Source> sources, boolean build) throws IOException {
        Source source = sources.get(0);
        var errors = new ArrayList<Diagnostic<?>>();
        DiagnosticListener<JavaFileObject> listener = diagnostic -> {
            if (diagnostic.getKind() == Diagnostic.Kind.ERROR) errors.add(diagnostic);
        };
        var output = new Output();
        var log = new StringWriter();
        var task = (JavacTask) JAVAC.getTask(log, output, listener, OPTIONS, null, sources);
        sources.forEach(task::addTaskListener);
        Throwable crash = null;
        try {
            // `generate` would go on after a syntax error, and so blame other lines than javac.
            if (task.call()) {
                return build ? Map.of("jar", output.jar(), "main", source.main) : Map.of();
            }
        } catch (RuntimeException thrown) {
            crash = thrown;
        }
        if (errors.isEmpty()) { // Some crashes are thrown, and others only printed.
            var printed = STACK_TRACE.matcher(log.toString());
            return crashed(crash != null ? name(crash) : printed.find() ? printed.group(1) : "?");
        }
        boolean inTests = sources.size() > 1 && errors.stream().allMatch(sources.get(1)::has);
        if (sources.size() > 1 && !inTests) errors.removeIf(sources.get(1)::has);
        // An error with no line has -1, and so comes last.
        var first = Collections.min(
                errors, (a, b) -> Long.compareUnsigned(a.getLineNumber(), b.getLineNumber()));
        String error = first.getMessage(Locale.ROOT);
        long line = first.getLineNumber();
        return Map.of("line", line, "error", error, "tests", inTests, "last", crash != null);
    }

    static Map<String, Object> crashed(String exception) {
        return Map.of("error", "the compiler crashed with " + exception, "last", true);
    }

    static String name(Throwable crash) {
        return crash.getCause() == null ? crash.getClass().getSimpleName() : name(crash.getCause());
    }

    /** A file that takes its name, once parsed, from its public type. */
    static class Source extends SimpleJavaFileObject implements TaskListener {
        final String text;
        String name = "Main", main = "";

        Source(String file, String text) {
            super(URI.create("string:///" + file + ".java"), Kind.SOURCE);
            this.text = text;
        }

        boolean has(Diagnostic<?> error) {
            return error.getSource() == this;
        }

        @Override
        public CharSequence getCharContent(boolean ignoreEncodingErrors) {
            return text;
        }

        @Override
        public boolean isNameCompatible(String simpleName, Kind kind) {
            return kind == Kind.SOURCE && simpleName.equals(name);
        }

        @Override
        public void finished(TaskEvent event) {
            if (event.getKind() != TaskEvent.Kind.PARSE) return;
            if (!event.getSourceFile().toUri().equals(uri)) return;
            CompilationUnitTree unit = event.getCompilationUnit();
            List<ClassTree> types = only(ClassTree.class, unit.getTypeDecls());
            types.stream()
                    .filter(type -> type.getModifiers().getFlags().contains(Modifier.PUBLIC))
                    .findFirst()
                    .ifPresent(type -> name = type.getSimpleName().toString());
            types.sort(Comparator.comparing(type -> !type.getSimpleName().contentEquals(name)));
            Tree folder = unit.getPackageName();
            findMain(types, folder == null ? "" : folder.toString().replace('.', '/') + "/");
        }

        void findMain(List<ClassTree> types, String prefix) {
            for (ClassTree type : types) {
                var methods = only(MethodTree.class, type.getMembers());
                if (main.isEmpty() && methods.stream().anyMatch(Source::isMain)) {
                    main = prefix + type.getSimpleName();
                }
            }
            for (ClassTree type : types) {
                var inner = only(ClassTree.class, type.getMembers());
                findMain(inner, prefix + type.getSimpleName() + "$");
            }
        }

        static boolean isMain(MethodTree method) {
            var parameters = method.getParameters();
            return method.getName().contentEquals("main")
                    && method.getModifiers().getFlags().contains(Modifier.STATIC)
                    && parameters.size() == 1
                    && parameters.get(0).getType().toString().matches("(java.lang.)?String\\[]");
        }

        static <T> List<T> only(Class<T> kind, List<? extends Tree> trees) {
            var found = new ArrayList<T>();
            for (Tree tree : trees) if (kind.isInstance(tree)) found.add(kind.cast(tree));
            return found;
        }
    }

    /** Keeps the class files in memory. */
    static class Output extends ForwardingJavaFileManager<JavaFileManager> {
        final Map<String, ByteArrayOutputStream> classes = new TreeMap<>();

        Output() {
            super(LIBRARY);
        }

        /** Asked of a module's declaration. The library would throw, as no file holds it. */
        @Override
        public boolean contains(Location location, FileObject file) {
            return true;
        }

        @Override
        public JavaFileObject getJavaFileForOutput(
                Location location, String name, JavaFileObject.Kind kind, FileObject sibling) {
            return new SimpleJavaFileObject(URI.create("memory:///class"), kind) {
                @Override
                public OutputStream openOutputStream() {
                    return classes.compute(name, (key, old) -> new ByteArrayOutputStream());
                }
            };
        }

        String jar() throws IOException {
            var bytes = new ByteArrayOutputStream();
            try (var jar = new ZipOutputStream(bytes)) {
                for (var entry : classes.entrySet()) {
                    jar.putNextEntry(new ZipEntry(entry.getKey().replace('.', '/') + ".class"));
                    entry.getValue().writeTo(jar);
                }
            }
            return Base64.getEncoder().encodeToString(bytes.toByteArray());
        }
    }

    static void send(Map<String, ?> message) {
        var json = new StringJoiner(", ", "{", "}");
        message.forEach((key, value) -> json.add(
                quoted(key) + ": " + (value instanceof String ? quoted((String) value) : value)));
        System.out.println(json);
        System.out.flush();
    }

    static String quoted(String text) {
        var json = new StringBuilder("\"");
        for (char c : text.toCharArray()) {
            if (c >= ' ' && c <= '~' && c != '"' && c != '\\') json.append(c);
            else json.append(String.format("\\u%04x", (int) c));
        }
        return json.append('"').toString();
    }
}
