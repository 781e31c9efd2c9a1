import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Locale;
import javax.tools.ToolProvider;

/** Compiles one file again and again, which makes the JIT compile much of javac. */
public class CompileLoop {
    private static final int WARM_UP = 60;

    private static void compile(String file, Path output, int times) {
        for (int i = 0; i < times; i++) {
            String[] arguments = {"-proc:none", "-d", output.toString(), file};
            if (ToolProvider.getSystemJavaCompiler().run(null, null, null, arguments) != 0) {
                System.exit(1);
            }
        }
    }

    public static void main(String[] arguments) throws Exception {
        Path output = Files.createDirectories(Path.of("classes"));
        int times = Integer.parseInt(arguments[1]);
        compile(arguments[0], output, WARM_UP);
        System.out.println("warm");
        long start = System.nanoTime();
        compile(arguments[0], output, times);
        System.out.printf(Locale.ROOT, "compilations/s: %.2f%n", 1e9 * times / (System.nanoTime() - start));
    }
}
