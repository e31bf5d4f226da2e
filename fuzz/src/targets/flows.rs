//! Flow text. Each line is tried as a flow, a group, a packet and a connection state. What prints
//! must read back the same, what is installed must be listed the same, and the packets are translated
//! through the flows and groups.

use std::fmt::{Debug, Display};

use flowsnap_flow::{ParseError, Parser};
use flowsnap_ofconn::fuzzing::openflow::assert_listed_as_sent;
use flowsnap_xlate::{Datapath, DatapathParts, LoadDump, Translator};

pub(crate) fn run(data: &[u8]) -> bool {
    let text = String::from_utf8_lossy(data);
    let (mut datapath, mut accepted) = (Datapath::new(), false);
    let bridge = datapath.load_dump("br0", "").unwrap();
    for line in text.lines() {
        if let Some(flow) = reads_back(line, |text| Parser::strict().flow(text)) {
            assert_listed_as_sent(&flow);
        }
        reads_back(line, |text| Parser::lenient().flow(text));
        for group in Parser::lenient().groups(line).unwrap_or_default() {
            assert_eq!(Parser::lenient().groups(&group.to_string()), Ok(vec![group]));
        }
        _ = Parser::strict().ct_state(line);
        _ = Parser::strict().flows(line);
        accepted |= datapath.load_dump("br0", line).is_ok();
        accepted |= datapath.load_group_dump("br0", line).is_ok();
        if let Ok(packet) = datapath.parse_packet(bridge, line) {
            Translator::new().translate(&datapath, bridge, &packet);
            accepted = true;
        }
    }
    _ = Parser::lenient().dump(&text);
    accepted
}

fn reads_back<T: Debug + Display + PartialEq>(
    text: &str,
    parse: impl Fn(&str) -> Result<T, ParseError>,
) -> Option<T> {
    let points_at_its_token = |error: &ParseError| {
        assert_eq!(text.get(error.span()), Some(error.token()), "{error}");
    };
    let value = parse(text).inspect_err(points_at_its_token).ok()?;
    assert_eq!(parse(&value.to_string()).as_ref(), Ok(&value), "printed as {value}");
    Some(value)
}
