//! One interface of one container, and the port that stands for it.

use flowsnap_compile::Digest;
use serde_json::{Value, json};

use super::error::{Code, Error, Result};
use super::settings::{Settings, is_name};
use super::{argument, variable};

pub(super) const NETWORK_LABEL: &str = "cni.network";
const CONTAINER_LABEL: &str = "cni.container";
const INTERFACE_LABEL: &str = "cni.interface";
const POD_LABELS: [(&str, &str); 2] =
    [("cni.pod", "K8S_POD_NAME"), ("cni.namespace", "K8S_POD_NAMESPACE")];

#[derive(Debug, PartialEq, Eq, Hash)]
pub(super) struct Attachment {
    /// The runtime's name for the network.
    pub(super) network: String,
    pub(super) container: String,
    pub(super) interface: String,
}

impl Attachment {
    pub(super) fn of_environment(settings: &Settings) -> Result<Self> {
        let (container, interface) = (variable("CNI_CONTAINERID")?, variable("CNI_IFNAME")?);
        if !is_name(&container) {
            let cause = format!("CNI_CONTAINERID `{container:.140}` is no container's id");
            return Err(Error::new(Code::BadVariable, cause).help("use letters, digits and . _ -"));
        }
        // The kernel would take a `%d` for a pattern, and choose a name itself.
        let is_odd = |sign: char| "/:%".contains(sign) || sign.is_whitespace();
        if interface.len() > 15 || interface.contains(is_odd) || [".", ".."].contains(&&*interface)
        {
            let cause = format!("CNI_IFNAME `{interface:.140}` cannot name an interface");
            return Err(Error::new(Code::BadVariable, cause)
                .help("use up to 15 bytes, without spaces or any of / : %"));
        }
        Ok(Self { network: settings.name.clone(), container, interface })
    }

    /// The attachment that a port's labels speak of.
    pub(super) fn of_port(port: &Value) -> Option<Self> {
        let label = |key| port["labels"][key].as_str().map(String::from);
        Some(Self {
            network: label(NETWORK_LABEL)?,
            container: label(CONTAINER_LABEL)?,
            interface: label(INTERFACE_LABEL)?,
        })
    }

    pub(super) fn owns(&self, port: &Value) -> bool {
        Self::of_port(port).as_ref() == Some(self)
    }

    /// The name of its port and of the host's end of its veth pair. A later release must find them.
    pub(super) fn port(&self) -> String {
        let digest = Digest::new().text(&self.network).text(&self.container).text(&self.interface);
        format!("cni{:012x}", digest.finish() >> 16)
    }

    pub(super) fn labels(&self) -> Value {
        let mut labels = json!({
            "owner": "cni",
            NETWORK_LABEL: self.network,
            CONTAINER_LABEL: self.container,
            INTERFACE_LABEL: self.interface,
        });
        for (label, key) in POD_LABELS {
            if let Some(value) = argument(key) {
                labels[label] = value.into();
            }
        }
        labels
    }
}
