//! A server and its client in one process. The interop tests try it with other clients.

use std::net::Ipv4Addr;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use freshlake::arrow::array::{AsArray, RecordBatch};
use freshlake::arrow::datatypes::Int64Type;
use freshlake::{Table, TableDefinition, WriterOptions, parse_schema};
use freshlake_ingest::{Ingest, IngestOptions};
use freshlake_server::{Client, ClientOptions, Error, Server, ServerOptions, Token};
use freshlake_sql::{Catalog, Session, Statement, TableName};
use futures::TryStreamExt;
use tokio::sync::oneshot;
use tokio::task::JoinHandle;

struct Running {
    url: String,
    stop: oneshot::Sender<()>,
    task: JoinHandle<freshlake_server::Result<()>>,
}

impl Running {
    async fn start(catalog: Catalog, options: ServerOptions) -> Self {
        let server = Server::bind(catalog, on_any_port(options)).await.unwrap();
        let (stop, stopped) = oneshot::channel();
        Self {
            url: server.url(),
            stop,
            task: tokio::spawn(server.run(async { drop(stopped.await) })),
        }
    }

    async fn client(&self) -> Client {
        Client::connect(&self.url, ClientOptions::new()).await.unwrap()
    }

    async fn stop(self) {
        self.stop.send(()).unwrap();
        self.task.await.unwrap().unwrap();
    }
}

fn on_any_port(options: ServerOptions) -> ServerOptions {
    options.listen((Ipv4Addr::LOCALHOST, 0).into())
}

async fn create_table(lake: &Path) -> Table {
    let definition = TableDefinition::new(parse_schema("id long").unwrap()).key(["id"]);
    Table::create(lake.join("t"), definition).await.unwrap()
}

async fn run(client: &Client, sql: &str) -> Vec<RecordBatch> {
    client.query(sql).await.unwrap().try_collect().await.unwrap()
}

async fn count(client: &Client) -> i64 {
    run(client, "SELECT count(*) FROM t").await[0].column(0).as_primitive::<Int64Type>().value(0)
}

async fn committed_rows(table: &Table) -> u64 {
    table.view().await.unwrap().scan().count().await.unwrap()
}

#[tokio::test]
async fn without_a_log_a_write_is_committed_before_it_is_answered() {
    let lake = tempfile::tempdir().unwrap();
    let table = create_table(lake.path()).await;
    let server = Running::start(Catalog::new(lake.path()), ServerOptions::new()).await;

    run(&server.client().await, "INSERT INTO t VALUES (1), (2)").await;
    assert_eq!(committed_rows(&table).await, 2);
    server.stop().await;
}

#[tokio::test]
async fn logged_rows_are_served_at_once_and_committed_when_the_server_stops() {
    let lake = tempfile::tempdir().unwrap();
    let logs = tempfile::tempdir().unwrap();
    let table = create_table(lake.path()).await;
    let options =
        ServerOptions::new().log_folder(logs.path()).commit_interval(Duration::from_secs(3600));
    let server = Running::start(Catalog::new(lake.path()), options.clone()).await;

    run(&server.client().await, "INSERT INTO t VALUES (1), (2)").await;
    assert_eq!(count(&server.client().await).await, 2);
    assert_eq!(committed_rows(&table).await, 0);

    // A second server would answer without the rows in the log.
    let second = Server::bind(Catalog::new(lake.path()), on_any_port(options)).await;
    assert!(matches!(second, Err(Error::Writer { .. })));

    server.stop().await;
    assert_eq!(committed_rows(&table).await, 2);
}

#[tokio::test]
async fn a_read_only_server_has_the_rows_of_a_program_s_own_writer() {
    let lake = tempfile::tempdir().unwrap();
    let table = create_table(lake.path()).await;
    let writer = Arc::new(table.writer(WriterOptions::new().manual_commits()).await.unwrap());
    let catalog = Catalog::empty();
    catalog.add_writer(TableName::new("t"), &writer);
    let server = Running::start(catalog.clone(), ServerOptions::new().read_only()).await;
    let client = server.client().await;

    let insert = Statement::parse("INSERT INTO t VALUES (1)").unwrap();
    Session::new(catalog).write(&insert).await.unwrap();
    for sql in ["INSERT INTO t VALUES (2)", "UPDATE t SET id = 2", "DELETE FROM t"] {
        let error = client.query(sql).await.err().unwrap();
        assert!(error.to_string().contains("read-only"), "{sql}: {error}");
    }

    assert_eq!(count(&client).await, 1);
    assert_eq!(committed_rows(&table).await, 0);
}

#[tokio::test]
async fn only_the_whole_token_is_let_in() {
    let token = |text| Token::new(text).unwrap();
    let server =
        Running::start(Catalog::empty(), ServerOptions::new().token(token("secret"))).await;

    let cases = [
        (ClientOptions::new(), false),
        (ClientOptions::new().token(token("secre")), false),
        (ClientOptions::new().token(token("secrets")), false),
        (ClientOptions::new().token(token("secret\n")), true),
    ];
    for (options, is_let_in) in cases {
        let client = Client::connect(&server.url, options).await.unwrap();
        assert_eq!(client.query("SELECT 1").await.is_ok(), is_let_in);
    }
}

async fn ingest_by_offset(table: &Table, csv: &str) -> freshlake_ingest::Result<u64> {
    let file = tempfile::NamedTempFile::with_suffix(".csv").unwrap();
    std::fs::write(&file, csv).unwrap();
    let mut ingest = Ingest::new(IngestOptions::new().offset_column("id"))?;
    ingest.add_files(&file)?;
    Ok(ingest.run(table).await?.rows)
}

#[tokio::test(flavor = "multi_thread")]
async fn a_log_never_takes_the_offsets_of_an_offset_column() {
    for is_fed_first in [true, false] {
        let lake = tempfile::tempdir().unwrap();
        let logs = tempfile::tempdir().unwrap();
        let table = create_table(lake.path()).await;
        if is_fed_first {
            ingest_by_offset(&table, "id\n0\n").await.unwrap();
        }

        let options = ServerOptions::new().log_folder(logs.path());
        let server = Running::start(Catalog::new(lake.path()), options).await;
        run(&server.client().await, "INSERT INTO t SELECT * FROM range(100, 200)").await;
        server.stop().await;

        let later = ingest_by_offset(&table, "id\n1\n2\n").await;
        assert_eq!(later.ok(), is_fed_first.then_some(2));
        assert_eq!(committed_rows(&table).await, if is_fed_first { 103 } else { 100 });
    }
}

#[tokio::test]
async fn rows_have_the_schema_that_was_announced_before_the_plan_was_optimised() {
    let lake = tempfile::tempdir().unwrap();
    create_table(lake.path()).await;
    let server = Running::start(Catalog::new(lake.path()), ServerOptions::new()).await;
    let client = server.client().await;
    run(&client, "INSERT INTO t VALUES (1)").await;

    for value in [
        "current_date",
        "abs(-1)",
        "[1, 2]",
        "{a: 1}",
        "(SELECT count(*) FROM t u WHERE u.id = t.id)",
    ] {
        let rows = client.query(&format!("SELECT {value} FROM t")).await.unwrap();
        let announced = rows.schema();
        let batches: Vec<RecordBatch> = rows.try_collect().await.unwrap();
        assert_eq!(batches[0].schema(), announced, "{value}");
    }
}

#[tokio::test]
async fn the_log_of_a_deleted_table_is_named() {
    let lake = tempfile::tempdir().unwrap();
    let logs = tempfile::tempdir().unwrap();
    create_table(lake.path()).await;
    let options = ServerOptions::new().log_folder(logs.path());
    let server = Running::start(Catalog::new(lake.path()), options.clone()).await;
    run(&server.client().await, "INSERT INTO t VALUES (1)").await;
    server.stop().await;

    for is_made_again in [false, true] {
        std::fs::remove_dir_all(lake.path().join("t")).ok();
        if is_made_again {
            create_table(lake.path()).await;
        }
        let error = Server::bind(Catalog::new(lake.path()), on_any_port(options.clone()))
            .await
            .unwrap_err();
        let folder = logs.path().join("t").display().to_string();
        assert!(
            error.to_string().contains(&folder) && error.to_string().contains("remove"),
            "{error}"
        );
    }
}
