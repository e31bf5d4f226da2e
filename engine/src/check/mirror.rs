use super::undefined;
use crate::error::{Result, refuse};
use crate::{BridgeMode, Config, ConfigError, DEFAULT_BRIDGE, Kind, Mirror, Port};

pub(super) fn check(mirror: &Mirror) -> Result<()> {
    if mirror.ports.is_empty() {
        return refuse("ports", "the mirror watches no port", "list at least one in `ports`");
    }
    if mirror.ports.contains(&mirror.output) {
        let cause = format!("port `{}` is both watched and the output", mirror.output);
        return refuse("output", cause, "send the copies to another port");
    }
    Ok(())
}

pub(crate) fn output(name: &str, port: &Port) -> Result<()> {
    if port.bridge.is_none() {
        let cause = format!("port `{name}` is on a network, but an output carries only copies");
        return refuse("output", cause, "name a plain port: one with `bridge`, not `network`");
    }
    not_patch(name, port).map_err(|error| error.in_key("output"))
}

/// Checks the ports that a mirror watches. Later changes may delete or move them.
pub(crate) fn watched(config: &Config, mirror: &Mirror) -> Result<()> {
    let output = config.ports().get(&mirror.output).and_then(|port| port.bridge());
    let declared = config.bridges().iter().find(|(_, it)| it.mode() == BridgeMode::Networks);
    let networks_bridge = declared.map_or(DEFAULT_BRIDGE, |(name, _)| name.as_str());
    let check = |name: &str| {
        let port = config.ports().get(name).ok_or_else(|| undefined(config, Kind::Port, name))?;
        let bridge = port.bridge().map_or(networks_bridge, |bridge| bridge.as_str());
        match output.filter(|output| output.as_str() != bridge) {
            Some(other) => Err(ConfigError::new(format!(
                "port `{name}` is on bridge `{bridge}`, and the output is on `{other}`"
            ))
            .suggest("a mirror stays within one bridge: give each bridge its own")),
            None => not_patch(name, port),
        }
    };
    let mut ports = mirror.ports.iter();
    ports.try_for_each(|name| check(name).map_err(|error| error.in_item(name).in_key("ports")))
}

/// A warning about the first watched port that is on another host than the output.
pub(crate) fn out_of_reach(config: &Config, mirror: &Mirror) -> Option<ConfigError> {
    let home = config.ports().get(&mirror.output)?.host()?;
    mirror.ports.iter().find_map(|name| {
        let host = config.ports().get(name)?.host().filter(|host| *host != home)?;
        let cause = format!("port `{name}` is not mirrored while it is on host `{host}`");
        let warning = ConfigError::new(cause).suggest(format!("the output is on host `{home}`"));
        Some(warning.in_item(name).in_key("ports"))
    })
}

fn not_patch(name: &str, port: &Port) -> Result<()> {
    if port.device_type() == "patch" {
        let cause = format!("`{name}` is a patch port, which Open vSwitch cannot mirror");
        return Err(
            ConfigError::new(cause).suggest("use a port where the traffic enters or leaves")
        );
    }
    Ok(())
}
