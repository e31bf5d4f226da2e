//! Reads and writes meters.

use std::fmt;

use super::error::{Parsed, Problem, require};
use super::items::{self, Item, items};
use super::values;
use crate::{Band, Meter};

const PARTS: [&str; 9] =
    ["meter", "kbps", "pktps", "burst", "stats", "bands", "type", "rate", "burst_size"];
const LAST_ID: u32 = 0xffff_0000;
/// The userspace datapath's limit. The kernel's takes one band.
const MOST_BANDS: usize = 8;

/// One meter a line. As in a dump, bands may follow on lines of their own.
pub(super) fn meters(text: &str) -> Parsed<'_, Vec<Meter>> {
    let mut gathered: Vec<(&str, Vec<Item<'_>>)> = Vec::new();
    for line in items::lines(text)? {
        let parts: Vec<_> = items(line).collect::<Parsed<_>>()?;
        match gathered.last_mut() {
            Some((_, earlier)) if parts.first().is_some_and(|it| it.keyword() == "type") => {
                earlier.extend(parts);
            }
            _ => gathered.push((line, parts)),
        }
    }
    gathered.into_iter().map(|(line, parts)| from_parts(line, parts)).collect()
}

pub(super) fn meter(line: &str) -> Parsed<'_, Meter> {
    from_parts(line, items(line).collect::<Parsed<_>>()?)
}

fn from_parts<'t>(line: &'t str, parts: Vec<Item<'t>>) -> Parsed<'t, Meter> {
    let (mut meter, mut has_unit, mut has_burst) = (Meter::new(0, Vec::new()), false, false);
    for part in parts {
        // The first band's type is glued to the word that introduces the bands.
        let is_glued = matches!(&*part.keyword(), "band" | "bands");
        let Some(part) = (if is_glued { items(part.value).next() } else { Some(Ok(part)) }) else {
            continue;
        };
        let part = part?;
        if matches!(&*part.keyword(), "kbps" | "pktps" | "burst" | "stats") {
            part.no_value()?;
        }
        match (&*part.keyword(), meter.bands.last_mut()) {
            ("meter", _) => meter.id = values::number(part.required_value()?)?,
            (unit @ ("kbps" | "pktps"), _) => {
                require(!has_unit, part.text, "the meter has two units", "keep `kbps` or `pktps`")?;
                (meter.counts_packets, has_unit) = (unit == "pktps", true);
            }
            ("burst", _) => has_burst = true,
            ("stats", _) => meter.keeps_statistics = true,
            ("type", _) => {
                let (drops, cause) =
                    (part.value.eq_ignore_ascii_case("drop"), "no datapath has it");
                require(drops, part.text, cause, "use `type=drop`")?;
                meter.bands.push(Band::new(0, None));
            }
            ("rate", Some(band)) => band.rate = values::number(part.required_value()?)?,
            ("burst_size", Some(band)) => {
                band.burst = Some(values::number(part.required_value()?)?);
            }
            ("rate" | "burst_size", None) => {
                let problem = Problem::new(part.text, "this belongs to a band");
                return Err(problem.suggest("put `bands=type=drop` before it"));
            }
            _ => return Err(part.unknown("part of a meter", &PARTS)),
        }
    }
    let example = "write, say, `meter=1,kbps,bands=type=drop,rate=1000`";
    require((1..=LAST_ID).contains(&meter.id), line, "a meter needs a number from 1", example)?;
    require(has_unit, line, "a meter needs `kbps` or `pktps`", example)?;
    let has_bands = (1..=MOST_BANDS).contains(&meter.bands.len());
    require(has_bands, line, "a meter needs from 1 to 8 bands", example)?;
    for band in &meter.bands {
        require(band.rate > 0, line, "a band needs a rate above 0", example)?;
        let agrees = band.burst.is_some() == has_burst && band.burst != Some(0);
        let mend = "give both `burst` and a `burst_size` above 0 for each band, or neither";
        require(agrees, line, "`burst` and `burst_size` go together", mend)?;
    }
    Ok(meter)
}

impl fmt::Display for Meter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "meter={},{}", self.id, if self.counts_packets { "pktps" } else { "kbps" })?;
        let has_burst = self.bands.iter().any(|band| band.burst.is_some());
        for (flag, is_set) in [("burst", has_burst), ("stats", self.keeps_statistics)] {
            if is_set {
                write!(f, ",{flag}")?;
            }
        }
        for (index, Band { rate, burst }) in self.bands.iter().enumerate() {
            write!(f, ",{}type=drop,rate={rate}", if index == 0 { "bands=" } else { "" })?;
            burst.map_or(Ok(()), |burst| write!(f, ",burst_size={burst}"))?;
        }
        Ok(())
    }
}
