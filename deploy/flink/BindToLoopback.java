import javassist.CannotCompileException;
import javassist.ClassPool;
import javassist.CtClass;
import javassist.expr.ExprEditor;
import javassist.expr.MethodCall;

/**
 * Beam's Java servers take no credentials and listen on every interface, whatever host they are given.
 * This writes a copy of the class that opens them, changed to listen on loopback, into the folder args[0].
 */
public class BindToLoopback extends ExprEditor {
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
    BindToLoopback editor = new BindToLoopback();
    factory.instrument(editor);
    if (editor.changedCalls == 0) {
      throw new IllegalStateException("this version of Beam opens its servers in another way");
    }
    factory.writeFile(args[0]);
  }
}
