//! Reads connections from the switch, for a guest that is moving away. OpenFlow has no message for
//! that, so it takes the control socket.

use std::net::SocketAddr;

use flowsnap_compile::Connection;
use flowsnap_flow::protocol::ip_proto;
use tokio::time::timeout;

use crate::Options;
use crate::control::Control;
use crate::session::Fault;

/// The open TCP and UDP connections in `zone`, on the datapath of `bridge`. Fails with the cause.
pub(crate) async fn of_zone(
    options: &Options,
    bridge: &str,
    zone: u16,
) -> Result<Vec<Connection>, String> {
    let zone = format!("zone={zone}");
    match ask(options, bridge, "dpctl/dump-conntrack", &[&zone]).await {
        Some(Ok(listing)) => Ok(listing.lines().filter_map(read).collect()),
        Some(Err(fault)) => Err(format!("the switch does not list them: {fault}")),
        None => {
            Err("the control socket of ovs-vswitchd is not in the switch's run directory".into())
        }
    }
}

/// Whether that datapath is known to follow TCP whatever its sequence numbers. The kernel's does, and
/// so has no such setting to show.
pub(crate) async fn tracker_is_lenient(options: &Options, bridge: &str) -> bool {
    match ask(options, bridge, "dpctl/ct-get-tcp-seq-chk", &[]).await {
        Some(Ok(setting)) => setting.contains("disabled"),
        Some(Err(Fault::Refused(cause))) => cause.contains("not supported"),
        Some(Err(_)) | None => false,
    }
}

/// Runs a command on the datapath of `bridge`. `None` if there is no control socket.
async fn ask(
    options: &Options,
    bridge: &str,
    command: &str,
    arguments: &[&str],
) -> Option<Result<String, Fault>> {
    let mut control = Control::open(&options.target).await?;
    let answer = async {
        let bridges = control.run("dpif/dump-dps", &[]).await?;
        let kind = bridges.lines().find_map(|it| it.split_once('@').filter(|it| it.1 == bridge));
        let (kind, _) =
            kind.ok_or_else(|| Fault::Refused(format!("it has no bridge `{bridge}`")))?;
        let datapath = format!("{kind}@ovs-{kind}");
        control.run(command, &[&[datapath.as_str()], arguments].concat()).await
    };
    Some(
        timeout(options.patience(), answer).await.unwrap_or(Err(Fault::Silent(options.patience()))),
    )
}

/// One line of the listing, unless its connection has closed or is of another protocol.
fn read(line: &str) -> Option<Connection> {
    let (name, rest) = line.split_once(",orig=(")?;
    let (original, rest) = rest.split_once("),reply=(")?;
    let (reply, rest) = rest.split_once(')')?;
    let has_closed = |state| matches!(state, "TIME_WAIT" | "LAST_ACK" | "CLOSING" | "CLOSED");
    let protocol = match name {
        "tcp" if !value(rest, "state").is_some_and(has_closed) => ip_proto::TCP,
        "udp" => ip_proto::UDP,
        _ => return None,
    };
    let ends = |tuple| {
        let end = |address, port| {
            Some(SocketAddr::new(
                value(tuple, address)?.parse().ok()?,
                value(tuple, port)?.parse().ok()?,
            ))
        };
        Some([end("src", "sport")?, end("dst", "dport")?])
    };
    let label = value(rest, "labels").map_or("0", |it| it.trim_start_matches("0x"));
    Some(Connection {
        protocol,
        original: ends(original)?,
        reply: ends(reply)?,
        mark: value(rest, "mark")?.parse().ok()?,
        label: u128::from_str_radix(label, 16).ok()?,
    })
}

fn value<'a>(items: &'a str, key: &str) -> Option<&'a str> {
    items.split([',', '(', ')']).find_map(|item| item.strip_prefix(key)?.strip_prefix('='))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_listing_gives_the_open_connections_with_their_translations() {
        let line = "tcp,orig=(src=fd00::5,dst=fd09::1,sport=4000,dport=80),\
                    reply=(src=fd00::6,dst=fd00::5,sport=8080,dport=4000),zone=9,mark=29,labels=0xa01,\
                    protoinfo=(state=ESTABLISHED)";
        let connection = read(line).unwrap();
        assert_eq!(connection.reply.map(|it| it.to_string()), ["[fd00::6]:8080", "[fd00::5]:4000"]);
        assert_eq!((connection.protocol, connection.mark, connection.label), (6, 29, 0xa01));
        assert_eq!(read(&line.replace("ESTABLISHED", "TIME_WAIT")), None);
        assert_eq!(read(&line.replace("tcp", "sctp")), None);
    }
}
