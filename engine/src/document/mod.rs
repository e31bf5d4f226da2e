//! Configurations as TOML and JSON.
//!
//! Both syntaxes become one tree, and one reader turns that into objects by their [`keys`].
//! Readers and validation
//! name a value only by its path; the path becomes a line and column afterwards, in [`Source`].

pub(crate) mod cost;
pub(crate) mod forms;
pub(crate) mod keys;
mod read;
pub(crate) mod schema;
mod screen;
mod source;
mod text;
mod tree;
pub(crate) mod values;

use std::io::Read;
use std::path::Path;
use std::sync::Arc;

pub(crate) use read::Reader;
use serde_json::{Map, Value};
pub(crate) use source::Source;
pub(crate) use tree::Node;
use tree::Syntax;

use crate::error::Result;
use crate::kinds::flow_set::names;
use crate::spec::loose_ends;
use crate::{Config, ConfigError, Kind, Object};

const FORMAT_KEY: &str = "format";
/// New keys do not raise this, as they do a [store's](crate::format): every release refuses a whole
/// document, and names the key, if it does not know one.
const FORMAT: u32 = 1;
/// Where an editor finds the schema of a JSON document.
const SCHEMA_KEY: &str = "$schema";
/// Lists the [`loose_ends`] that are known, each as `KIND/NAME`.
const DANGLING_KEY: &str = "dangling";

/// Whether a document must have all the objects that it names.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Extent {
    Whole,
    Part,
}

/// As [`Config::load`], for [one owner's](crate::with_owned) objects, which may name others'.
pub fn load_part(path: &Path) -> Result<Config> {
    load(path, Extent::Part)
}

/// As [`Config::from_reader`], for [one owner's](crate::with_owned) objects.
pub fn read_part(input: impl Read, name: &str, directory: Option<&Path>) -> Result<Config> {
    read(input, name, directory, Extent::Part)
}

fn load(path: &Path, extent: Extent) -> Result<Config> {
    let text = text::read_file(path)?;
    let is_json = path.extension().is_some_and(|end| end.eq_ignore_ascii_case("json"));
    let syntax = if is_json { Syntax::Json } else { Syntax::guess(&text) };
    Config::from_source(Source::new(syntax, Some(path), text)?, path.parent(), extent)
}

fn read(input: impl Read, name: &str, directory: Option<&Path>, extent: Extent) -> Result<Config> {
    let name = Path::new(name);
    let text = text::read(input, name)?;
    Config::from_source(Source::new(Syntax::guess(&text), Some(name), text)?, directory, extent)
}

impl Syntax {
    /// No TOML document starts with a brace or a slash.
    fn guess(text: &str) -> Self {
        let mut lines = text.lines().map(str::trim_start);
        let first = lines.find(|line| !line.is_empty() && !line.starts_with('#'));
        if first.is_some_and(|line| line.starts_with(['{', '/'])) { Self::Json } else { Self::Toml }
    }
}

impl Config {
    /// Reads a TOML or JSON file. Its `file` keys are relative to its directory.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        load(path.as_ref(), Extent::Whole)
    }

    /// Reads TOML or JSON from a stream that errors call `name`. Its `file` keys are relative to
    /// `directory`, and refused without one.
    pub fn from_reader(input: impl Read, name: &str, directory: Option<&Path>) -> Result<Self> {
        read(input, name, directory, Extent::Whole)
    }

    /// Reads TOML. It opens no file, so `file` keys are refused.
    pub fn from_toml(text: &str) -> Result<Self> {
        Self::from_source(Source::new(Syntax::Toml, None, text::take(text)?)?, None, Extent::Whole)
    }

    /// Reads JSON. It opens no file, so `file` keys are refused.
    pub fn from_json(text: &str) -> Result<Self> {
        Self::from_source(Source::new(Syntax::Json, None, text::take(text)?)?, None, Extent::Whole)
    }

    fn from_source(mut source: Source, directory: Option<&Path>, extent: Extent) -> Result<Self> {
        let mut reader = Reader::new(directory, extent);
        let read = reader.document(&source.parse()?);
        let Reader { mut config, files, doubts, .. } = reader;
        (source.files, source.doubts) = (files, doubts);
        let checked = read.and_then(|()| match extent {
            Extent::Whole => {
                loose_ends::check(&config, &Self::new()).and(names::bind_all(&mut config))
            }
            Extent::Part => Ok(()),
        });
        checked.map_err(|error| source.locate(error))?;
        config.source = Some(Arc::new(source));
        Ok(config)
    }

    /// The configuration as TOML, with the contents of its lists in place of `file` keys.
    pub fn to_toml(&self) -> String {
        toml::to_string(&self.write()).expect("a table with no null is valid TOML")
    }

    /// The configuration as JSON, with the contents of its lists in place of `file` keys.
    pub fn to_json(&self) -> String {
        format!("{:#}", self.write())
    }

    /// A document that reads as the same objects.
    fn write(&self) -> Value {
        let mut document = Map::from_iter([(FORMAT_KEY.to_owned(), FORMAT.into())]);
        for &kind in Kind::ALL {
            let objects = self.objects(kind).map(|(name, it)| (name.to_string(), it.write(name)));
            let objects = Map::from_iter(objects);
            if !objects.is_empty() {
                document.insert(kind.key().to_owned(), objects.into());
            }
        }
        let dangling = loose_ends::ids(self).filter(|id| match self.is_part {
            true => self.dangling.contains(id),
            false => loose_ends::fault(self, id).is_some(),
        });
        let dangling =
            Vec::from_iter(dangling.map(|(kind, name)| format!("{}/{name}", kind.key())));
        if !dangling.is_empty() {
            document.insert(DANGLING_KEY.to_owned(), dangling.into());
        }
        document.into()
    }

    /// Adds to `error` its place in the text that this configuration was read from, if any.
    pub fn locate(&self, error: ConfigError) -> ConfigError {
        match &self.source {
            Some(source) => source.locate(error),
            None => error,
        }
    }

    /// What is accepted, but does not do all that a user would think.
    pub fn warnings(&self) -> Vec<ConfigError> {
        let kinds = Kind::ALL.iter().filter(|kind| kind.has_warnings());
        let warnings = kinds.flat_map(|&kind| self.objects(kind)).filter_map(|(name, object)| {
            Some(object.warning(self)?.in_object(object.kind(), name))
        });
        let warnings = warnings.chain(crate::kinds::group::overlap::warnings(self));
        let empty_files = self.source.iter().flat_map(|source| source.empty_files());
        let doubts = self.source.iter().flat_map(|source| source.doubts.clone());
        let dangling = self.dangling.iter().filter_map(|id| loose_ends::fault(self, id));
        let dangling = dangling.map(|fault| fault.suggest("that part has no effect meanwhile"));
        warnings
            .chain(dangling)
            .chain(doubts)
            .map(|warning| self.locate(warning))
            .chain(empty_files)
            .collect()
    }
}

impl Object {
    /// Reads the object that a JSON document would have under `kind` and `name`.
    pub fn from_json(kind: Kind, name: &str, text: &str) -> Result<Self> {
        let source = Source::new(Syntax::Json, None, text::take(text)?)?;
        let object = source
            .parse()
            .and_then(|node| Reader::new(None, Extent::Part).object(kind, &name.into(), &node))
            .map_err(|error| error.in_object(kind, name))?;
        Ok(object.named(name))
    }

    /// The JSON that a document would have for this object under `name`.
    pub fn to_json(&self, name: &str) -> String {
        self.write(name).to_string()
    }
}
