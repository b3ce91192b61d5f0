//! Running other programs from the workspace's root.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

/// Returns the workspace's folder.
pub fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("xtask is inside the workspace")
}

/// Returns cargo's output folder, where the tasks also keep what they install.
pub fn target() -> PathBuf {
    let folder = std::env::var_os("CARGO_TARGET_DIR").unwrap_or("target".into());
    root().join(folder)
}

/// Makes a command that runs in the workspace's folder.
pub fn command(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(program);
    command.current_dir(root());

    // Cargo sets these variables to describe xtask itself. Some build scripts watch them, and would
    // run again at every build if they were passed on.
    for (name, _) in std::env::vars_os() {
        let Some(name) = name.to_str() else { continue };
        if name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_") {
            command.env_remove(name);
        }
    }
    command
}

/// Makes a command for the same cargo that started this program.
pub fn cargo(subcommand: &str) -> Command {
    let program = std::env::var_os("CARGO").unwrap_or("cargo".into());
    let mut cargo = command(program);
    cargo.arg(subcommand);
    cargo
}

/// Whether a program is on the path, and answers `--version`.
pub fn is_available(program: &str) -> bool {
    let mut probe = command(program);
    probe.arg("--version").stdout(Stdio::null()).stderr(Stdio::null());
    probe.status().is_ok_and(|status| status.success())
}

/// Runs a command to its end. Failing to start it, or an unsuccessful exit, is an error.
pub trait Run {
    /// Shows the command line, and lets the command's output through.
    fn run(&mut self) -> Result<()>;

    /// Returns the command's standard output, and lets its standard error through.
    fn read(&mut self) -> Result<String>;
}

impl Run for Command {
    fn run(&mut self) -> Result<()> {
        eprintln!("$ {}", command_line(self));
        self.stdout(Stdio::inherit()).read()?;
        Ok(())
    }

    fn read(&mut self) -> Result<String> {
        let output = self.stderr(Stdio::inherit()).output();
        let output = output.with_context(|| format!("cannot start `{}`", command_line(self)))?;
        ensure!(output.status.success(), "`{}` failed with {}", command_line(self), output.status);
        Ok(String::from_utf8(output.stdout)?)
    }
}

/// Formats a command for messages. Its arguments are not quoted.
fn command_line(command: &Command) -> String {
    let mut words = vec![command.get_program().to_string_lossy()];
    words.extend(command.get_args().map(OsStr::to_string_lossy));
    words.join(" ")
}
