//! Translation goes on while an earlier stage stands still, and what it has left behind is freed.

use std::pin::pin;
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Mutex};
use std::task::{Context, Wake, Waker};
use std::thread;
use std::time::Duration;

use flowsnap::translate::{BridgeId, Verdict};
use flowsnap::{Config, FlowSet, Flowsnap, Program, Transaction, Version};
use flowsnap_compile::start_compiler;
use flowsnap_engine::Engine;
use flowsnap_engine::cell::Watcher;
use flowsnap_xlate::{DatapathParts, Translator};

const PATIENCE: Duration = Duration::from_secs(20);

const OPEN: &str = r#"
bridges.br0.mode = "flows"
ports = { a.bridge = "br0", b = { bridge = "br0", ofport = 2 } }
flow_sets.open = { bridge = "br0", flows = ["actions=output:2"] }
"#;

/// Holds the first thread that comes, until the test lets go.
struct Gate {
    arrived: Sender<String>,
    opened: Mutex<Receiver<()>>,
}

impl Gate {
    /// Also gives the name of the thread that is held, and what opens the gate when dropped.
    fn new() -> (Arc<Self>, Receiver<String>, Sender<()>) {
        let ((arrived, held), (opener, opened)) = (mpsc::channel(), mpsc::channel());
        (Arc::new(Self { arrived, opened: Mutex::new(opened) }), held, opener)
    }

    fn pass(&self) {
        _ = self.arrived.send(thread::current().name().unwrap_or_default().to_owned());
        _ = self.opened.lock().unwrap().recv_timeout(2 * PATIENCE);
    }
}

/// A stage wakes its watchers on its own thread, so a waker can hold it.
impl Wake for Gate {
    fn wake(self: Arc<Self>) {
        self.pass();
    }
}

fn config() -> Config {
    Config::from_toml(OPEN).unwrap()
}

fn close() -> Transaction {
    let mut change = Transaction::new();
    change.put_flow_set("open", FlowSet::new("br0", []));
    change
}

/// The version that a packet met, and whether it was forwarded.
type Fate = (Version, bool);

/// Translates many packets on a new thread, which must end in time. All must fare alike.
fn many(mut translate: impl FnMut() -> Fate + Send + 'static) -> Fate {
    let (done, outcome) = mpsc::channel();
    thread::spawn(move || {
        let first = translate();
        assert!((0..1000).all(|_| translate() == first));
        done.send(first)
    });
    outcome.recv_timeout(PATIENCE).expect("translation stalled")
}

fn translations(switch: &Flowsnap) -> Fate {
    let packet = switch.tracer().packet("in_port=a,tcp").unwrap();
    let mut translator = switch.translator();
    many(move || {
        let result = translator.translate(&packet);
        (result.version(), result.verdict() == Verdict::Forward)
    })
}

/// The same, straight from the compiler's output.
fn translations_from(programs: &Watcher<Program>) -> Fate {
    let (mut programs, mut translator) = (programs.cached(), Translator::new());
    many(move || {
        let (program, bridge) = (programs.get(), BridgeId::of("br0"));
        let packet = program.datapath().parse_packet(bridge, "in_port=a,tcp").unwrap();
        let verdict = translator.translate(program.datapath(), bridge, &packet).verdict();
        (program.snapshot().version(), verdict == Verdict::Forward)
    })
}

#[tokio::test]
async fn translations_go_on_while_the_writer_is_held_in_mid_commit() {
    let (gate, held, opener) = Gate::new();
    let builder = Flowsnap::builder(config()).embedded().persist(move |_, _| {
        gate.pass();
        Ok(())
    });
    let switch = builder.start().await.unwrap();
    let answer = switch.submit(close());
    assert_eq!(held.recv_timeout(PATIENCE).unwrap(), "flowsnap-writer");

    assert_eq!(translations(&switch), (Version::FIRST, true));
    assert!(!answer.is_ready());

    drop(opener);
    let closed = answer.await.unwrap();
    switch.installed(closed).await.unwrap();
    assert_eq!(translations(&switch), (closed, false));
}

#[test]
fn translations_and_commits_go_on_while_the_compiler_is_held() {
    let (gate, held, opener) = Gate::new();
    let engine = Engine::builder(config()).start().unwrap();
    let mut programs = start_compiler(engine.watch()).unwrap();
    let mut watcher = programs.clone();
    let watching = pin!(watcher.changed());
    let _waiting = watching.poll(&mut Context::from_waker(&Waker::from(gate)));
    let last_compiled = engine.submit(Transaction::new()).wait().unwrap();
    assert_eq!(held.recv_timeout(PATIENCE).unwrap(), "flowsnap-compiler");

    let closed = (0..100).map(|_| engine.submit(close()).wait().unwrap()).max().unwrap();
    assert_eq!(translations_from(&programs), (last_compiled, true));
    let compiles = programs.load().compiles();

    drop(opener);
    let caught_up = programs.wait_until(|program| program.snapshot().version() == closed).unwrap();
    assert_eq!(translations_from(&programs), (closed, false));
    assert_eq!(caught_up.compiles(), compiles + 1);
}

#[tokio::test]
async fn a_program_that_nobody_reads_any_more_is_freed() {
    let switch = Flowsnap::builder(config()).embedded().start().await.unwrap();
    let mut programs = Vec::new();
    for _ in 0..100 {
        let version = switch.commit(close()).await.unwrap();
        switch.installed(version).await.unwrap();
        programs.push(Arc::downgrade(&switch.program()));
    }
    let kept = programs.iter().filter(|program| program.strong_count() > 0).count();
    assert!(kept < 50, "{kept} of 100 programs are still in memory");
}
