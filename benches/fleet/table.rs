//! Markdown tables, and the figures in them.

use parking_lot::Mutex;

struct Table {
    title: String,
    header: String,
    rows: Vec<Vec<String>>,
}

static PRINTED: Mutex<Vec<Table>> = Mutex::new(Vec::new());

/// Prints a heading and a table. `header` is the columns' names, with ` | ` between them.
pub fn print<const COLUMNS: usize>(title: &str, header: &str, rows: impl IntoIterator<Item = [String; COLUMNS]>) {
    let table =
        Table { title: title.to_owned(), header: header.to_owned(), rows: rows.into_iter().map(Vec::from).collect() };
    table.print();
    PRINTED.lock().push(table);
}

impl Table {
    fn print(&self) {
        let Self { title, header, rows } = self;
        println!("\n## {title}\n\n| {header} |\n|{}", " --- |".repeat(header.split(" | ").count()));
        rows.iter().for_each(|row| println!("| {} |", row.join(" | ")));
    }
}

/// Prints each table that was printed again, with the median and the range of each figure over the runs.
pub fn print_medians() {
    let all = PRINTED.lock();
    for (at, first) in all.iter().enumerate() {
        let runs = Vec::from_iter(all.iter().filter(|table| table.title == first.title));
        let names = |table: &Table| Vec::from_iter(table.rows.iter().map(|row| row[0].clone()));
        // A table whose rows vary, as that of the requests may, has no medians.
        if all[..at].iter().any(|table| table.title == first.title) || runs.iter().any(|run| names(run) != names(first))
        {
            continue;
        }
        let cell =
            |row: usize, column: usize| summary(Vec::from_iter(runs.iter().map(|run| run.rows[row][column].as_str())));
        let rows =
            (0..first.rows.len()).map(|row| (0..first.rows[row].len()).map(|column| cell(row, column)).collect());
        let title = format!("{}: median of {} runs", first.title, runs.len());
        Table { title, header: first.header.clone(), rows: rows.collect() }.print();
    }
}

fn summary(mut cells: Vec<&str>) -> String {
    let numbers: Result<Vec<f64>, _> = cells.iter().map(|cell| cell.parse()).collect();
    cells.dedup();
    let Some(mut numbers) = numbers.ok().filter(|_| cells.len() > 1) else { return cells.join("; ") };
    numbers.sort_by(f64::total_cmp);
    let (least, most) = (figure(numbers.first().copied()), figure(numbers.last().copied()));
    format!("{} ({least} to {most})", figure(median(numbers)))
}

/// A row, from cells of any type that can be displayed.
macro_rules! row {
    ($($cell:expr),+ $(,)?) => { [$($cell.to_string()),+] };
}
pub(crate) use row;

/// A figure; nothing if it was not measured.
pub fn figure(value: impl Into<Option<f64>>) -> String {
    value.into().map_or(String::new(), |value| format!("{value:.*}", if value < 100.0 { 2 } else { 0 }))
}

/// A row of a baseline, a figure, the second over the first, and the target.
pub fn compare(name: &str, baseline: impl Into<Option<f64>>, value: f64, target: &str) -> [String; 5] {
    let baseline = baseline.into();
    let ratio = baseline.filter(|baseline| *baseline > 0.0).map(|baseline| value / baseline);
    row![name, figure(baseline), figure(value), figure(ratio), target]
}

pub fn median(mut samples: Vec<f64>) -> f64 {
    samples.sort_by(f64::total_cmp);
    samples.get(samples.len() / 2).copied().unwrap_or(f64::NAN)
}
