//! The command line in a terminal, and what that terminal shows.

use std::{
    io::{Read, Write},
    process::Child,
    sync::Arc,
    thread,
};

use itertools::Itertools;
use pty_process::{
    Size,
    blocking::{Command, Pty},
};
use tokio::sync::watch;

use super::{SECOND, eventually};

const ROWS: u16 = 24;

pub struct Terminal {
    child: Child,
    pty: Arc<Pty>,
    screen: watch::Receiver<String>,
}

impl Terminal {
    pub fn run(columns: u16, args: &str) -> Self {
        let (pty, device) = pty_process::blocking::open().unwrap();
        pty.resize(Size::new(ROWS, columns)).unwrap();
        let command = Command::new(env!("CARGO_BIN_EXE_nodeinfo"))
            .env_clear()
            .env("TERM", "xterm");
        let child = command.args(args.split_whitespace()).spawn(device).unwrap();
        let pty = Arc::new(pty);
        let (shown, screen) = watch::channel(String::new());
        let output = pty.clone();
        thread::spawn(move || {
            let mut parser =
                vt100::Parser::new(ROWS.try_into().unwrap(), columns.try_into().unwrap(), 0);
            let mut chunk = [0; 4096];
            while let Ok(size @ 1..) = (&*output).read(&mut chunk) {
                parser.process(&chunk[..size]);
                shown.send_replace(
                    parser
                        .screen()
                        .contents()
                        .lines()
                        .map(str::trim_end)
                        .join("\n"),
                );
            }
        });
        Self { child, pty, screen }
    }

    pub fn press(&self, keys: &str) {
        (&*self.pty).write_all(keys.as_bytes()).unwrap();
    }

    /// The screen, once it shows all of `expected`.
    pub async fn shows(&mut self, expected: &[&str]) -> String {
        let shown = self
            .screen
            .wait_for(|screen| expected.iter().all(|text| screen.contains(text)));
        let shown = tokio::time::timeout(90 * SECOND, shown)
            .await
            .ok()
            .and_then(|screen| Some(screen.ok()?.clone()));
        shown.unwrap_or_else(|| panic!("expected {expected:?} on\n{}", *self.screen.borrow()))
    }

    pub async fn exit_code(&mut self) -> Option<i32> {
        eventually("the exit", async || self.child.try_wait().unwrap())
            .await
            .code()
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        self.child.kill().ok();
        self.child.wait().ok();
    }
}
