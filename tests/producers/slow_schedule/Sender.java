// Usage: PORT SECRET sleep|poll. POST a URL to it, and it delivers an event there on a 27-hour schedule.
import com.sun.net.httpserver.HttpServer;
import java.net.InetSocketAddress;
import java.net.URI;
import java.net.http.*;
import java.time.*;
import java.util.*;
import java.util.concurrent.*;
import javax.crypto.Mac;
import javax.crypto.spec.SecretKeySpec;

public class Sender {
    static final long[] SCHEDULE = {5, 300, 1800, 7200, 18000, 36000, 36000};
    static final HttpClient client = HttpClient.newBuilder().version(HttpClient.Version.HTTP_1_1).build();
    static final ScheduledExecutorService timer = Executors.newSingleThreadScheduledExecutor();
    static final Map<Runnable, Instant> waiting = new ConcurrentHashMap<>();
    static SecretKeySpec key;
    static boolean polls;

    static String sign(String text) {
        try {
            var mac = Mac.getInstance("HmacSHA256");
            mac.init(key);
            return "v1," + Base64.getEncoder().encodeToString(mac.doFinal(text.getBytes()));
        } catch (java.security.GeneralSecurityException cause) {
            throw new IllegalStateException(cause);
        }
    }

    static void attempt(String url, String id, int failures) {
        var now = "" + Instant.now().getEpochSecond();
        var body = "{\"specversion\":\"1.0\",\"id\":\"" + id + "\",\"source\":\"/java\",\"type\":\"sent\"}";
        var request = HttpRequest.newBuilder(URI.create(url))
                .timeout(Duration.ofSeconds(15))
                .headers("content-type", "application/cloudevents+json", "webhook-id", id, "webhook-timestamp", now)
                .header("webhook-signature", sign(id + "." + now + "." + body))
                .POST(HttpRequest.BodyPublishers.ofString(body));
        client.sendAsync(request.build(), HttpResponse.BodyHandlers.ofString()).whenComplete((answer, error) -> {
            if (failures == SCHEDULE.length || (error == null && List.of(200, 410).contains(answer.statusCode()))) return;
            long asked = error == null ? answer.headers().firstValueAsLong("retry-after").orElse(0) : 0;
            long wait = Math.max(SCHEDULE[failures], asked);
            Runnable retry = () -> attempt(url, id, failures + 1);
            if (polls) waiting.put(retry, Instant.now().plusSeconds(wait));
            else timer.schedule(retry, wait, TimeUnit.SECONDS);
        });
    }

    public static void main(String[] args) throws Exception {
        key = new SecretKeySpec(Base64.getDecoder().decode(args[1].substring(6)), "HmacSHA256");
        polls = args[2].equals("poll");
        Runnable poll = () -> waiting.forEach((retry, due) -> {
            if (!due.isAfter(Instant.now()) && waiting.remove(retry) != null) retry.run();
        });
        if (polls) timer.scheduleWithFixedDelay(poll, 1, 1, TimeUnit.SECONDS);
        var server = HttpServer.create(new InetSocketAddress("127.0.0.1", Integer.parseInt(args[0])), 0);
        server.createContext("/", exchange -> {
            attempt(new String(exchange.getRequestBody().readAllBytes()), "msg_" + UUID.randomUUID(), 0);
            exchange.sendResponseHeaders(204, -1);
            exchange.close();
        });
        server.start();
    }
}
