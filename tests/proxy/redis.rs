use hookproof::proxy::Protocol;
use hookproof_claims::server::{DatabaseProduct, Server};
use tokio::process::Command;
use url::Url;

use crate::fixture::{arm_proxy, run_client, start_proxy, wait_until};

async fn run_redis_cli(url: &Url, options: &[&str], input: &str) -> String {
    let mut command = Command::new("redis-cli");
    command.args(["-p", &url.port().unwrap().to_string()]).env("REDISCLI_AUTH", url.password().unwrap());
    run_client(command.args(options), input).await
}

/// Omits what redis-cli sends by itself.
fn filter_responses(mut responses: Vec<String>) -> Vec<String> {
    responses.retain(|response| !["AUTH", "HELLO", "COMMAND", "ECHO"].contains(&response.as_str()));
    responses
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn real_clients_are_decoded() {
    let server = Server::start_for_producer(DatabaseProduct::Redis, None).await.unwrap();
    let (proxy, url) = start_proxy(Protocol::Redis, server.url());
    let recorder = arm_proxy(&proxy);

    let digest = "e0e1f9fabfc9d4800c877a703b823ac0578ff8db";
    let script = format!(
        "SCRIPT FLUSH\nEVALSHA {digest} 1 job:1\nEVAL \"return 1\" 1 job:2\nEVALSHA {digest} 1 job:3\n\
         MULTI\nHSET job:4 body hpmarker\nLPUSH jobs 4\nEXEC\nHGETALL job:4\nRPOP jobs\nRPOP jobs\n"
    );
    let expected = [
        "SCRIPT",
        "EVAL e0e1f9fa job:?",
        "EVAL e0e1f9fa job:? [effect]",
        "EVAL e0e1f9fa job:? [effect]",
        "MULTI; HSET job:?; LPUSH jobs; EXEC [effect] [marker]",
        "HGETALL job:? [effect] [marker]",
        "RPOP jobs [effect]",
        "RPOP jobs",
    ];
    for options in [&[][..], &["-3"]] {
        run_redis_cli(&url, options, &script).await;
        assert_eq!(filter_responses(recorder.take_responses()), expected, "{options:?}");
    }

    // `--pipe` sends these as they are, inline and pipelined.
    let pipeline = "SUBSCRIBE a b\nPING\nUNSUBSCRIBE\nCLIENT REPLY SKIP\nSET a 1\nGET missing\n\
        HELLO 3\nSUBSCRIBE a\nPUBLISH a b\nGET missing\nGET a\nUNSUBSCRIBE\nHELLO 2\n";
    run_redis_cli(&url, &["--pipe"], pipeline).await;
    let expected = ["PING", "GET missing", "PUBLISH a [effect]", "GET missing", "GET a [effect]"];
    assert_eq!(filter_responses(recorder.take_responses()), expected);

    let (popped, _) = tokio::join!(run_redis_cli(&url, &["BRPOP", "jobs", "0"], ""), async {
        wait_until(async || recorder.requests.lock().unwrap().iter().any(|it| it.text == "BRPOP jobs")).await;
        run_redis_cli(&Url::parse(server.url()).unwrap(), &["LPUSH", "jobs", "hpmarker"], "").await
    });
    assert_eq!(popped, "jobs\nhpmarker\n");
    assert_eq!(filter_responses(recorder.take_responses()), ["BRPOP jobs [effect] [marker]"]);
    assert_eq!(proxy.count_undecoded_connections(), 0);
}
