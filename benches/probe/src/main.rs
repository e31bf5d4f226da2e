//! `probe WORKLOAD SIZE` runs one workload, and prints its figures as a JSON object.

use flowsnap_probe::workloads::ALL;

fn main() {
    const USAGE: &str = "usage: probe WORKLOAD SIZE";
    let [_, name, size] = &Vec::from_iter(std::env::args())[..] else { panic!("{USAGE}") };
    let (_, workload) = ALL.iter().find(|(known, _)| known == name).expect(USAGE);
    let figures = workload(size.parse().expect(USAGE));
    println!("{}", serde_json::Value::from_iter(figures));
}
