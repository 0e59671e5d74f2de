//! Runs an outside program as an arm.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::os::fd::OwnedFd;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};
use std::{mem, thread};

use latchlab_workloads::Length;
use rustix::fs::{OFlags, fcntl_setfl};
use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process_group, waitid};

use crate::results::Figures;

const POLL: Duration = Duration::from_millis(10);
/// The most to read from a pipe at once. No pipe holds more, unless root has enlarged it.
const PIPE_BYTES: u64 = 1 << 20;
const LINE_BYTES: usize = 400;
const TAIL_LINES: usize = 10;

/// Runs the command, and returns the rate that it printed. Returns `None` if the run was cancelled.
pub fn run(
    template: &str,
    clients: usize,
    length: Length,
    cancel: &AtomicBool,
) -> Result<Option<Figures>, String> {
    let mut command = template.replace("{clients}", &clients.to_string());
    if let Length::Time(time) = length {
        command = command.replace("{seconds}", &time.as_secs_f64().to_string());
    }
    let started = Instant::now();
    let ended = watch(&command, cancel).map_err(|cause| format!("cannot run sh: {cause}"))?;
    let Some((status, streams)) = ended else { return Ok(None) };
    let seconds = started.elapsed().as_secs_f64();

    let figure = streams.iter().find_map(|stream| stream.figure.as_deref());
    let rate = figure.and_then(|text| text.parse::<f64>().ok());
    let cause = match (figure, rate) {
        _ if !status.success() => format!("failed ({status})"),
        (_, Some(tps)) if tps.is_finite() && tps.is_sign_positive() => {
            return Ok(Some(Figures::Command { complete: true, clients, seconds, tps }));
        }
        (Some(text), _) => format!("printed {text:?}, which is no rate"),
        (None, _) => "printed no line `tps = N`".into(),
    };
    let tail = streams.iter().flat_map(|stream| &stream.tail).map(|line| format!("\n  | {line}"));
    Err(format!("`{command}` {cause}{}", tail.collect::<String>()))
}

/// Runs `command` in a shell, and returns its exit status, standard output and standard error.
///
/// The run ends when the shell exits, not when its pipes close, because a server that the shell
/// started may hold the pipes open.
fn watch(command: &str, cancel: &AtomicBool) -> io::Result<Option<(ExitStatus, [Stream; 2])>> {
    let ((output, output_end), (errors, errors_end)) = (io::pipe()?, io::pipe()?);
    let mut streams = [Stream::new(output.into())?, Stream::new(errors.into())?];
    let mut shell = Command::new("sh");
    shell.args(["-c", "--", command]).process_group(0);
    let job = Job(shell.stdin(Stdio::null()).stdout(output_end).stderr(errors_end).spawn()?);
    loop {
        let has_ended = job.has_ended()?;
        let bytes = streams[0].drain()? + streams[1].drain()?;
        if has_ended {
            streams.iter_mut().for_each(Stream::end_line);
            return Ok(Some((job.finish()?, streams)));
        } else if cancel.load(Ordering::Relaxed) {
            return Ok(None);
        } else if bytes == 0 {
            thread::sleep(POLL);
        }
    }
}

/// A shell and its process group. Dropping the job kills the whole group, so that no process stays
/// to disturb the next run.
struct Job(Child);

impl Job {
    /// Returns whether the shell has exited. The shell is left unreaped, so that no other process
    /// group can get its id.
    fn has_ended(&self) -> io::Result<bool> {
        let options = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
        Ok(waitid(WaitId::Pid(Pid::from_child(&self.0)), options)?.is_some())
    }

    fn finish(mut self) -> io::Result<ExitStatus> {
        self.kill()
    }

    fn kill(&mut self) -> io::Result<ExitStatus> {
        // Once the shell is reaped, `has_ended` fails, so no signal is sent and `wait` repeats the
        // status.
        if self.has_ended().is_ok() {
            let _ = kill_process_group(Pid::from_child(&self.0), Signal::KILL);
        }
        self.0.wait()
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        let _ = self.kill();
    }
}

/// One output stream of the program. Only its last lines and its rate are kept, so the output may
/// have any length.
struct Stream {
    pipe: File,
    line: Vec<u8>,
    tail: VecDeque<String>,
    /// The word after the last `tps =`.
    figure: Option<String>,
}

impl Stream {
    fn new(pipe: OwnedFd) -> io::Result<Self> {
        fcntl_setfl(&pipe, OFlags::NONBLOCK)?;
        Ok(Self { pipe: pipe.into(), line: Vec::new(), tail: VecDeque::new(), figure: None })
    }

    /// Reads the bytes that are in the pipe now, and returns their number.
    fn drain(&mut self) -> io::Result<usize> {
        let mut bytes = Vec::new();
        match (&self.pipe).take(PIPE_BYTES).read_to_end(&mut bytes) {
            Err(cause) if cause.kind() != ErrorKind::WouldBlock => return Err(cause),
            _ => {}
        }
        for &byte in &bytes {
            match byte {
                b'\n' | b'\r' => self.end_line(),
                _ if self.line.len() < LINE_BYTES => self.line.push(byte),
                _ => {}
            }
        }
        Ok(bytes.len())
    }

    fn end_line(&mut self) {
        if self.line.is_empty() {
            return;
        }
        let line =
            String::from_utf8_lossy(&mem::take(&mut self.line)).replace(char::is_control, " ");
        if let Some((_, rest)) = line.split_once('=').filter(|(name, _)| name.trim() == "tps") {
            self.figure = Some(rest.split_whitespace().next().unwrap_or_default().into());
        }
        if self.tail.len() == TAIL_LINES {
            self.tail.pop_front();
        }
        self.tail.push_back(line);
    }
}
