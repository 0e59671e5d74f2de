//! A throw-away PostgreSQL server, which listens only on a socket in its own temporary folder.

use std::fs;
use std::os::unix::fs::chown;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;

use rustix::process::geteuid;

use crate::support::{Desk, Ended};

pub struct Server {
    desk: Desk,
    programs: PathBuf,
    /// The user and group to run as, since PostgreSQL refuses root.
    owner: Option<(u32, u32)>,
}

impl Server {
    pub fn start() -> Self {
        let id = |flag| {
            let id = Ended::of(Command::new("id").args([flag, "postgres"])).succeeded();
            id.stdout.trim().parse().unwrap()
        };
        let owner = geteuid().is_root().then(|| (id("-u"), id("-g")));
        let server = Self { desk: Desk::new(), programs: newest_programs(), owner };
        let folder = server.desk.path();
        chown(folder, owner.map(|ids| ids.0), owner.map(|ids| ids.1)).unwrap();

        server.call("initdb", "-D data -U postgres -A trust -E UTF8 --locale=C -N").succeeded();
        // Only a hash join reads a subquery once and in full. Under another join, a subquery with
        // LIMIT and FOR UPDATE passes over the rows that its own statement has changed meanwhile.
        let settings = format!(
            "listen_addresses = ''\nunix_socket_directories = '{}'\nunix_socket_permissions = 0700\n\
             timezone = 'UTC'\nfsync = off\njit = off\n\
             enable_nestloop = off\nenable_mergejoin = off\n",
            folder.display()
        );
        server.desk.write("data/postgresql.auto.conf", settings);
        server.call("pg_ctl", "-D data -l log -w start").succeeded();
        server
    }

    /// A folder whose files the server can read.
    pub fn desk(&self) -> &Desk {
        &self.desk
    }

    /// What `psql -At` prints for statements that must succeed.
    pub fn sql(&self, text: &str) -> String {
        self.desk.write("batch.sql", text);
        let ended = self.call("psql", "-X -q -At -v ON_ERROR_STOP=1 -f batch.sql");
        assert_eq!(ended.code, Some(0), "{}\n{text}", ended.stderr);
        ended.stdout
    }

    pub fn pgbench(&self, script: &str, flags: &str) -> Ended {
        self.desk.write("script.sql", script);
        self.call("pgbench", &format!("-f script.sql {flags}"))
    }

    fn call(&self, program: &str, arguments: &str) -> Ended {
        let mut command = Command::new(self.programs.join(program));
        command.args(arguments.split_whitespace()).current_dir(self.desk.path());
        // No variable of the caller's may lead to another server.
        command.env_clear().env("PGHOST", self.desk.path()).env("PGUSER", "postgres");
        if let Some((user, group)) = self.owner {
            command.uid(user).gid(group);
        }
        Ended::of(&mut command)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.call("pg_ctl", "-D data -m immediate -w stop");
    }
}

/// Debian keeps each version's programs in a folder that is not on the path.
fn newest_programs() -> PathBuf {
    let versions = fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten();
    let servers = versions.filter(|version| version.path().join("bin/initdb").exists());
    let newest = servers.max_by_key(|version| version.file_name().to_str()?.parse::<u32>().ok());
    newest.expect("Debian's postgresql package is not installed").path().join("bin")
}
