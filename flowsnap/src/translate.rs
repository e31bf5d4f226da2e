//! What a [`Translator`](crate::Translator) takes and gives, as the slow path of your own datapath.
//!
//! A packet may take several passes. Each but the last ends in
//! [`Recirculate`](DatapathAction::Recirculate), and the next starts from its [`Continuation`]:
//!
//! ```
//! use flowsnap::flow::{Field, ct_state};
//! use flowsnap::translate::{DatapathAction, Verdict};
//! use flowsnap::{Config, Flowsnap};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let config = Config::from_toml(
//!     r#"
//!     networks.blue = {}
//!     groups.open.rules = [{ direction = "ingress" }, { direction = "egress" }]
//!     [ports]
//!     a = { network = "blue", mac = "02:00:00:00:00:01", ips = ["10.0.0.1"], groups = ["open"] }
//!     b = { network = "blue", mac = "02:00:00:00:00:02", ips = ["10.0.0.2"], groups = ["open"] }
//!     "#,
//! )?;
//! let switch = Flowsnap::builder(config).embedded().start().await?;
//! let (tracer, mut translator) = (switch.tracer(), switch.translator());
//! let packet = tracer.complete(tracer.packet("in_port=a,udp,nw_dst=10.0.0.2")?);
//!
//! let mut result = translator.translate(&packet);
//! while let Some(&DatapathAction::Recirculate(index)) = result.actions().last() {
//!     // Your connection tracker's answer goes here.
//!     let key = packet.key().clone().with(Field::CtState, ct_state::TRACKED | ct_state::NEW);
//!     let continuation = result.continuations()[index].clone();
//!     result = translator.translate_with(&continuation, &key, &());
//! }
//! assert_eq!(result.verdict(), Verdict::Forward);
//! assert_eq!(result.outputs().next(), result.program().datapath().port_named("b"));
//! # Ok(())
//! # }
//! ```

pub use flowsnap_flow::{Nat, NatKind};
pub use flowsnap_xlate::{
    BridgeId, Continuation, ControllerAction, CtAction, Datapath, DatapathAction, DropReason,
    FragmentMode, MacTable, PortId, Sighting, Start, Translation, TunnelHeader, Verdict,
};
