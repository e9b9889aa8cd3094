import javassist.CannotCompileException;
import javassist.ClassPool;
import javassist.CtClass;
import javassist.expr.ExprEditor;
import javassist.expr.MethodCall;

/**
 * Writes changed copies of two of Beam's classes into the folder args[0].
 *
 * Beam's Java servers take no credentials and listen on every interface, whatever host they are given. The copy of
 * the class that opens them listens on loopback. The copy of the job server, args[1], doesn't set up Google Cloud
 * Storage, whose hundred jars would be uploaded with every job: only Python touches storage.
 */
public class PatchBeam extends ExprEditor {
  private int changedCalls = 0;

  @Override
  public void edit(MethodCall call) throws CannotCompileException {
    if (call.getMethodName().equals("forPort")) {
      String address = "new java.net.InetSocketAddress(java.net.InetAddress.getLoopbackAddress(), $1)";
      call.replace("$_ = " + call.getClassName() + ".forAddress(" + address + ");");
      changedCalls++;
    }
  }

  public static void main(String[] args) throws Exception {
    CtClass factory =
        ClassPool.getDefault().get("org.apache.beam.sdk.fn.server.ServerFactory$InetSocketAddressServerFactory");
    PatchBeam editor = new PatchBeam();
    factory.instrument(editor);
    if (editor.changedCalls == 0) {
      throw new IllegalStateException("this version of Beam opens its servers in another way");
    }
    factory.writeFile(args[0]);

    CtClass server = ClassPool.getDefault().get(args[1]);
    String options = "org.apache.beam.sdk.options.PipelineOptionsFactory.create()";
    String setUp = "org.apache.beam.sdk.io.FileSystems.setDefaultPipelineOptions(" + options + ");";
    server.getDeclaredMethod("main").setBody("{" + setUp + "fromParams($1).run();}");
    server.writeFile(args[0]);
  }
}
