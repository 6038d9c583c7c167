//! Child processes.

use std::{
    env,
    fs::{self, File},
    io::Write,
    net::TcpListener,
    path::{Path, PathBuf},
    process::{Child, Command, ExitStatus, Output, Stdio},
    sync::atomic::{AtomicU32, Ordering},
    time::Duration,
};

pub use rustix::process::Signal;
use rustix::process::{Pid, kill_process};

/// A program that is not part of the project. A test that needs a missing one fails.
pub fn tool(name: &str) -> Command {
    let folder = env::var_os("KUBEBUILDER_ASSETS");
    let path =
        Path::new(&folder.expect("set KUBEBUILDER_ASSETS, as docs/development.md describes"))
            .join(name);
    assert!(
        path.exists(),
        "{} is missing; see docs/development.md",
        path.display()
    );
    Command::new(path)
}

/// The binary under test, with none of the developer's own settings or clusters.
pub fn nodeinfo() -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_nodeinfo"));
    command
        .env_clear()
        .env("KUBECONFIG", "/nonexistent")
        .env("TZ", "UTC");
    command
}

/// Below the range that the kernel hands out, so that it is still free when a process is restarted.
pub fn free_port() -> u16 {
    static NEXT: AtomicU32 = AtomicU32::new(0);
    let candidates = std::iter::repeat_with(|| {
        (std::process::id() * 997 + NEXT.fetch_add(1, Ordering::Relaxed)) % 12_000
    });
    candidates
        .map(|offset| 20_000 + offset as u16)
        .find(|port| TcpListener::bind(("127.0.0.1", *port)).is_ok())
        .unwrap()
}

pub struct Finished {
    pub code: i32,
    pub out: String,
    pub err: String,
}

/// Runs `command` to its end, without holding up the test's other tasks.
pub async fn run(command: &mut Command, input: &str) -> Finished {
    let mut child = command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let input = input.to_owned();
    let finish = move || {
        child.stdin.take().unwrap().write_all(input.as_bytes()).ok();
        child.wait_with_output().unwrap()
    };
    let Output {
        status,
        stdout,
        stderr,
    } = tokio::task::spawn_blocking(finish).await.unwrap();
    let [out, err] = [stdout, stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    Finished {
        code: status.code().unwrap_or(-1),
        out,
        err,
    }
}

impl Finished {
    #[track_caller]
    pub fn ok(self) -> String {
        assert_eq!(self.code, 0, "{}{}", self.out, self.err);
        self.out
    }
}

/// A running process whose output goes to a file.
pub struct Process {
    child: Child,
    log: PathBuf,
}

impl Process {
    pub fn spawn(command: &mut Command, log: PathBuf) -> Self {
        let file = File::create(&log).unwrap();
        let child = command
            .stdin(Stdio::null())
            .stdout(file.try_clone().unwrap())
            .stderr(file)
            .spawn()
            .unwrap();
        Self { child, log }
    }

    /// Its output goes wherever `command` says, and its log stays empty.
    pub fn spawn_as_given(command: &mut Command, log: PathBuf) -> Self {
        File::create(&log).unwrap();
        Self {
            child: command.spawn().unwrap(),
            log,
        }
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log).unwrap()).into()
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    pub fn exit_status(&mut self) -> Option<ExitStatus> {
        self.child.try_wait().unwrap()
    }

    #[track_caller]
    pub fn assert_running(&mut self) {
        assert_eq!(self.exit_status(), None, "{}", self.log());
    }

    /// A figure of `/proc/PID/status`, such as `VmRSS` or `VmHWM`.
    pub fn memory_bytes(&self, figure: &str) -> u64 {
        let status = fs::read_to_string(format!("/proc/{}/status", self.id())).unwrap();
        let line = status
            .lines()
            .find(|line| line.starts_with(figure))
            .unwrap();
        line.split_whitespace()
            .nth(1)
            .unwrap()
            .parse::<u64>()
            .unwrap()
            * 1024
    }

    pub fn cpu_time(&self) -> Duration {
        let stat = fs::read_to_string(format!("/proc/{}/stat", self.id())).unwrap();
        let user_and_system = stat
            .rsplit(')')
            .next()
            .unwrap()
            .split_whitespace()
            .skip(11)
            .take(2);
        let ticks: f64 = user_and_system
            .map(|ticks| ticks.parse::<f64>().unwrap())
            .sum();
        Duration::from_secs_f64(ticks / rustix::param::clock_ticks_per_second() as f64)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.child.kill().ok();
        self.child.wait().ok();
        if std::thread::panicking() {
            let log = fs::read_to_string(&self.log).unwrap_or_default();
            let lines: Vec<_> = log.lines().collect();
            eprintln!(
                "--- end of {}\n{}",
                self.log.display(),
                lines[lines.len().saturating_sub(12)..].join("\n")
            );
        }
    }
}
