//! Translating packets through the newest program, for a datapath of the embedder's own.

use std::fmt;
use std::ops::Deref;

use flowsnap_engine::cell::Cached;
use flowsnap_flow::Key;
use flowsnap_xlate::{self as translate, MacTable, Start, Translation};

use crate::{Packet, Program, Version};

/// Turns packets into datapath actions and a megaflow mask. Keep one for each thread.
///
/// Each translation sees one whole program, the newest. It allocates nothing and takes no lock, so
/// no change holds it up.
///
/// ```
/// use flowsnap::translate::Verdict;
/// use flowsnap::{Config, Flowsnap};
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let config = Config::from_toml(
///     r#"
///     bridges.br0.mode = "flows"
///     ports = { a.bridge = "br0", b = { bridge = "br0", ofport = 2 } }
///     flow_sets.web = { bridge = "br0", flows = ["tcp,tp_dst=80,actions=output:2"] }
///     "#,
/// )?;
/// let switch = Flowsnap::builder(config).embedded().start().await?;
/// let packet = switch.tracer().packet("in_port=a,tcp,tp_dst=80")?;
///
/// let mut translator = switch.translator();
/// let result = translator.translate(&packet);
/// assert_eq!(result.verdict(), Verdict::Forward);
/// assert_eq!(result.outputs().next(), result.program().datapath().port_named("b"));
/// assert_eq!(result.version(), switch.snapshot().version());
/// # Ok(())
/// # }
/// ```
pub struct Translator {
    programs: Cached<Program>,
    walker: translate::Translator,
}

impl Translator {
    pub(crate) fn new(mut programs: Cached<Program>) -> Self {
        // From the first request on, the compiler builds each program's classifiers, not a reader.
        programs.get().datapath();
        Self { programs, walker: translate::Translator::new() }
    }

    /// Translates a packet's first pass. `normal` knows no addresses here, so it floods.
    #[inline]
    pub fn translate(&mut self, packet: &Packet) -> Translated<'_> {
        self.translate_with(packet.bridge, &packet.key, &())
    }

    /// Translates any pass: from a bridge, or after a recirculation from its
    /// [`Continuation`](translate::Continuation). `normal` consults `macs`.
    #[inline]
    pub fn translate_with<'a>(
        &mut self,
        start: impl Into<Start<'a>>,
        key: &Key,
        macs: &dyn MacTable,
    ) -> Translated<'_> {
        let program = self.programs.get();
        let translation =
            self.walker.translate_with(program.datapath(), start.into(), key, macs, &mut ());
        Translated { translation, program }
    }
}

impl fmt::Debug for Translator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Translator").finish_non_exhaustive()
    }
}

/// A [`Translation`], to which it dereferences, with the program that it was made on.
#[derive(Debug, Clone, Copy)]
pub struct Translated<'a> {
    translation: &'a Translation,
    program: &'a Program,
}

impl<'a> Translated<'a> {
    /// The version of the configuration. Port numbers can change within one, so a cache tells a
    /// stale result by its program's [`compiles`](Program::compiles).
    pub fn version(&self) -> Version {
        self.program.snapshot().version()
    }

    /// The program, whose [`datapath`](Program::datapath) names the ports.
    pub fn program(&self) -> &'a Program {
        self.program
    }
}

impl Deref for Translated<'_> {
    type Target = Translation;

    fn deref(&self) -> &Translation {
        self.translation
    }
}
