//! The commands for package authors.

mod checking;
mod kubectl;
mod limits;
mod packing;

use serde_json::Value;
use tempfile::TempDir;

use crate::support::command::{Output, assert_contains, rollcall, run};

const GREETING: &str = "apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: {{ parent.name }}\ndata:
  greeting: {{ values.greeting | default(value='hello') }}\n  from: {{ package.name }} {{ package.version }}\n";

/// A scratch folder to run commands in.
struct Folder(TempDir);

impl Folder {
    fn with(files: &[(&str, &str)]) -> Self {
        let folder = Self(TempDir::new().unwrap());
        files.iter().for_each(|(path, text)| folder.write(path, text));
        folder
    }

    fn write(&self, path: &str, content: impl AsRef<[u8]>) {
        let path = self.0.path().join(path);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, content).unwrap();
    }

    fn pipe(&self, line: &str, stdin: &str) -> Output {
        run(rollcall(&line.split(' ').collect::<Vec<_>>()).current_dir(self.0.path()), stdin)
    }

    fn run(&self, line: &str) -> Output {
        self.pipe(line, "")
    }

    #[track_caller]
    fn render(&self, arguments: &str) -> Value {
        self.run(&format!("render {arguments} -o json")).success().parse().unwrap()
    }

    #[track_caller]
    fn refuses(&self, line: &str, complaint: &str) {
        let output = self.run(line);
        assert_eq!((output.code, &*output.stdout), (2, ""), "{line}");
        assert_contains(&output.stderr, complaint);
    }
}
