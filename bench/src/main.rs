//! The `latchlab` binary.

fn main() -> std::process::ExitCode {
    latchlab::main()
}
