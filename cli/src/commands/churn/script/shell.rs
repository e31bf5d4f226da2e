//! What a shell script has around its `ovs-vsctl` commands. None of it is ever run.

use super::command::is_near_a_command;
use super::mistake::{Mistake, Parsed};
use super::words::Word;

/// Programs that are known for such even where no line says `ovs-vsctl`.
const PROGRAMS: &str = "echo printf ip ifconfig ethtool tc sysctl modprobe iptables nft ping \
    ovs-ofctl ovs-appctl ovs-dpctl";

/// Words that decide which lines run, or bring in others.
const KEYWORDS: &str =
    "if then elif else fi for while until do done case esac function { } . source eval alias";

/// The endings that only hide a command's output or its failure.
const HARMLESS_ENDS: [&[&str]; 10] = [
    &["||", "true"],
    &["||", ":"],
    &["2>&1"],
    &[">/dev/null"],
    &["2>/dev/null"],
    &["&>/dev/null"],
    &[">", "/dev/null"],
    &["2>", "/dev/null"],
    &["&>", "/dev/null"],
    &["1>/dev/null"],
];

fn is(word: &Word, program: &str) -> bool {
    word.text.rsplit('/').next() == Some(program)
}

fn is_among(word: &Word, list: &str) -> bool {
    list.split_whitespace().any(|it| it == word.text)
}

/// Whether the rest of the script is never reached.
pub(super) fn is_exit(words: &[Word]) -> bool {
    matches!(words, [exit] | [exit, _] if exit.text == "exit")
}

/// The arguments that a line has for `ovs-vsctl`. A line for another program has none, and draws a
/// warning. `is_for_a_shell` says whether the script names `ovs-vsctl` anywhere.
pub(super) fn arguments<'a>(
    line: &'a [Word],
    is_for_a_shell: bool,
    warnings: &mut Vec<Mistake>,
) -> Parsed<Option<&'a [Word]>> {
    let words = without_sudo(without_harmless_end(line));
    let Some((first, rest)) = words.split_first() else { return Ok(None) };
    if is_among(first, KEYWORDS) {
        let cause = format!("`{}` needs a shell, and no shell runs a script", first.text);
        return Err(first.mistake(cause, "have a shell print the lines, and give `--script -`"));
    }
    if first.text == "set"
        && let Some(flags) =
            rest.first().filter(|it| it.text.starts_with(['-', '+']) && it.text != "--")
    {
        let help = "a script goes on after a refused transaction";
        warnings.push(flags.mistake("shell options have no effect", help));
        return Ok(None);
    }
    let looks_like_a_program =
        first.text.starts_with(|c: char| c.is_ascii_alphabetic() || "./[".contains(c));
    let is_other = is_among(first, PROGRAMS)
        || (is_for_a_shell || is(&line[0], "sudo"))
            && looks_like_a_program
            && !is_near_a_command(&first.text);
    if is(first, "ovs-vsctl") || !is_other {
        check_signs(words)?;
        return Ok(Some(if is(first, "ovs-vsctl") { rest } else { words }));
    }
    let runs_ovs_vsctl = |word: &&Word| word.text.contains("ovs-vsctl");
    let has_signs = words.iter().any(|word| word.sign.is_some());
    let is_printed = is_among(first, "echo printf") && !has_signs;
    if let Some(word) = words.iter().find(runs_ovs_vsctl).filter(|_| !is_printed) {
        check_signs(words)?;
        let cause = format!("`{:.60}` would run this, and is never run itself", first.text);
        return Err(word.mistake(cause, "start the line with `ovs-vsctl`"));
    }
    // The lines after a function's head, or after `<<`, are not commands to be played.
    let opens_a_block = |word: &&Word| word.text.contains("<<") || word.text.ends_with("()");
    if let Some(word) = words.iter().find(opens_a_block) {
        check_signs(std::slice::from_ref(word))?;
    }
    let program = first.text.split('=').next().unwrap_or_default();
    let help = "only `ovs-vsctl` commands are played, and no program is run";
    warnings.push(first.mistake(format!("`{program:.60}` has no effect"), help));
    Ok(None)
}

fn without_harmless_end(mut words: &[Word]) -> &[Word] {
    let ends = |words: &[Word], end: &[&str]| {
        let start = words.len().checked_sub(end.len())?;
        let is_it = words[start..].iter().map(|word| word.text.as_str()).eq(end.iter().copied());
        (is_it && words[start].sign.is_some()).then_some(start)
    };
    while let Some(start) = HARMLESS_ENDS.iter().find_map(|end| ends(words, end)) {
        words = &words[..start];
    }
    words
}

fn without_sudo(words: &[Word]) -> &[Word] {
    let Some((_, mut rest)) = words.split_first().filter(|(first, _)| is(first, "sudo")) else {
        return words;
    };
    loop {
        rest = match rest {
            [option, _, rest @ ..] if is_among(option, "-u -g") => rest,
            [option, rest @ ..] if option.text.starts_with('-') => rest,
            _ => return rest,
        };
    }
}

fn check_signs(words: &[Word]) -> Parsed<()> {
    let Some((at, sign)) = words.iter().find_map(|word| word.sign) else { return Ok(()) };
    let help = match sign {
        '$' | '`' => "write the value out, or have a shell print the lines and give `--script -`",
        '&' | '|' => "join commands with `--`, or give each a line of its own",
        _ => "remove it, or quote it",
    };
    let cause = format!("`{sign}` needs a shell, and no shell runs a script");
    Err(Mistake::new(at..at + 1, cause, help))
}
