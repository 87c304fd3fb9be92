import org.apache.solr.client.solrj.embedded.JettyConfig;
import org.apache.solr.client.solrj.embedded.JettySolrRunner;

/** Serves a Solr home on a port. The runner listens on 127.0.0.1 only. */
public class Solr {
  public static void main(String[] arguments) throws Exception {
    int port = Integer.parseInt(arguments[1]);
    new JettySolrRunner(arguments[0], JettyConfig.builder().setPort(port).build()).start();
    Thread.currentThread().join();
  }
}
