//! `nodeinfo top`, in a terminal.

use serde_json::Value::Null;

use crate::support::{objects::*, server::Server, terminal::Terminal};

const RIGHT: &str = "\x1b[C";
const END: &str = "\x1b[F";

#[tokio::test]
async fn the_screen_fits_80_and_160_columns() {
    let mut screens = String::new();
    for columns in [80, 160] {
        let mut top = Terminal::run(
            columns,
            "top --from-file=tests/data/cluster.yaml --tolerate=nvidia.com/gpu",
        );
        top.shows(&["in 2 groups"]).await;
        // Frames are drawn in order, so once this key has had its effect the earlier ones are whole.
        top.press("/1");
        screens += &(top.shows(&["of 2 matching 1", "\n/1"]).await + "\n\n");
    }
    insta::assert_snapshot!("top", screens);
}

#[tokio::test]
async fn keys_choose_sort_scroll_and_quit_and_a_lost_server_is_flagged() {
    let server = Server::start("--demo --demo-rate=0").await;
    let mut top = Terminal::run(100, &format!("top -s {}", server.address));
    top.shows(&[
        "48 of 50 nodes available, in 4 groups",
        "all groups: nodes 1-12 of 50, by name",
    ])
    .await;
    top.press(END);
    top.shows(&["nodes 39-50 of 50", "spot-0042"]).await;
    top.press(&format!("{RIGHT}ssss"));
    top.shows(&[
        "default: nodes 1-12 of 25, by status",
        "general-0031",
        "not-ready",
    ])
    .await;
    drop(server);
    top.shows(&["STALE, as of", "general-0031"]).await;
    top.press("q");
    assert_eq!(top.exit_code().await, Some(0));
}

#[tokio::test]
async fn control_characters_from_the_cluster_are_spelt_out() {
    let server = Server::of(&[node("a\x1b[2Jb", Null)], "").await;
    Terminal::run(100, &format!("top -s {}", server.address))
        .shows(&["a\\u{1b}[2Jb"])
        .await;
}
