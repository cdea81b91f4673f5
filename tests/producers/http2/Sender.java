import com.sun.net.httpserver.HttpServer;
import java.io.FileInputStream;
import java.net.InetSocketAddress;
import java.net.URI;
import java.net.http.HttpClient;
import java.net.http.HttpRequest;
import java.net.http.HttpResponse;
import java.security.KeyStore;
import java.security.cert.CertificateFactory;
import java.time.Duration;
import java.util.concurrent.TimeUnit;
import javax.net.ssl.SSLContext;
import javax.net.ssl.TrustManagerFactory;

/**
 * Delivers each posted event with one shared HttpClient.
 *
 * <p>DEFECT=request-timeout-only relies on HttpRequest's timeout, which in Java 17 ends with the response's head.
 */
public class Sender {
    static final int[] ATTEMPT_DELAYS_MS = {0, 400, 800, 1600};
    static final Duration TIMEOUT = Duration.ofSeconds(3);

    static SSLContext createTrustingContext(String caFile) throws Exception {
        var store = KeyStore.getInstance(KeyStore.getDefaultType());
        store.load(null, null);
        try (var input = new FileInputStream(caFile)) {
            store.setCertificateEntry("ca", CertificateFactory.getInstance("X.509").generateCertificate(input));
        }
        var trust = TrustManagerFactory.getInstance(TrustManagerFactory.getDefaultAlgorithm());
        trust.init(store);
        var context = SSLContext.getInstance("TLS");
        context.init(null, trust.getTrustManagers(), null);
        return context;
    }

    static void deliverEvent(HttpClient client, HttpRequest request) {
        boolean hasDeadline = !"request-timeout-only".equals(System.getenv("DEFECT"));
        for (int delay : ATTEMPT_DELAYS_MS) {
            try {
                Thread.sleep(delay);
            } catch (InterruptedException interruption) {
                return;
            }
            var pending = client.sendAsync(request, HttpResponse.BodyHandlers.discarding());
            try {
                var response = hasDeadline ? pending.get(TIMEOUT.toMillis(), TimeUnit.MILLISECONDS) : pending.get();
                if (response.statusCode() < 300) return;
            } catch (Exception failure) {
                pending.cancel(true);
            }
        }
    }

    public static void main(String[] arguments) throws Exception {
        var client = HttpClient.newBuilder().sslContext(createTrustingContext(System.getenv("SSL_CERT_FILE"))).build();
        var server = HttpServer.create(new InetSocketAddress("127.0.0.1", Integer.parseInt(System.getenv("PORT"))), 0);
        server.createContext("/", exchange -> {
            var headers = exchange.getRequestHeaders();
            if (exchange.getRequestMethod().equals("POST")) {
                var request = HttpRequest.newBuilder(URI.create(headers.getFirst("x-url")))
                        .timeout(TIMEOUT)
                        .header("content-type", "application/json")
                        .header("idempotency-key", headers.getFirst("x-event-id"))
                        .POST(HttpRequest.BodyPublishers.ofByteArray(exchange.getRequestBody().readAllBytes()))
                        .build();
                new Thread(() -> deliverEvent(client, request)).start();
            }
            exchange.sendResponseHeaders(200, -1);
            exchange.close();
        });
        server.start();
    }
}
