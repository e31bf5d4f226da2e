//! From a tree to objects.

use std::path::Path;

use super::source::ListFile;
use super::text::read_file;
use super::tree::Node;
use super::values::{Fields, entries, list, number, text};
use super::{DANGLING_KEY, Extent, FORMAT, FORMAT_KEY, SCHEMA_KEY};
use crate::error::{Result, gather_faults};
use crate::{Config, ConfigError, Kind, Name, Object, ObjectId};

/// Showing one in its line takes a parse of the whole document.
const MAX_DOUBTS: usize = 5;

/// Reads one document.
pub(crate) struct Reader<'a> {
    /// What `file` keys are relative to; `None` refuses them.
    directory: Option<&'a Path>,
    pub(super) config: Config,
    pub(super) files: Vec<ListFile>,
    pub(super) doubts: Vec<ConfigError>,
    /// The object that is being read.
    current: Option<ObjectId>,
}

impl<'a> Reader<'a> {
    pub(super) fn new(directory: Option<&'a Path>, extent: Extent) -> Self {
        let mut config = Config::new();
        config.is_part = extent == Extent::Part;
        Self { directory, config, files: Vec::new(), doubts: Vec::new(), current: None }
    }

    pub(super) fn document(&mut self, root: &Node) -> Result<()> {
        // A newer format may have keys that this one lacks, so it is named before they are.
        if let Some(format) = entries(root)?.iter().find(|entry| entry.key == FORMAT_KEY) {
            check_format(&format.node).map_err(|error| error.in_key(FORMAT_KEY))?;
        }
        let mut keys: Vec<_> = Kind::ALL.iter().map(|kind| kind.key()).collect();
        keys.extend([FORMAT_KEY, SCHEMA_KEY, DANGLING_KEY]);
        let fields = Fields::of(root, &keys)?;
        let dangling = fields.optional(DANGLING_KEY, |node| list(node, object_id))?;
        self.config.dangling = dangling.into_iter().flatten().collect();
        let mut objects = Vec::new();
        for &kind in Kind::ALL {
            let entries = fields.optional(kind.key(), entries)?.unwrap_or_default();
            objects.extend(entries.iter().map(|entry| (kind, entry)));
        }
        gather_faults(objects.into_iter().map(|(kind, entry)| {
            let name = Name::from(&*entry.key);
            let object = self.object(kind, &name, &entry.node);
            let object = object.map_err(|error| error.in_object(kind, &name))?;
            self.config.put(name, object);
            Ok(())
        }))
    }

    pub(super) fn object(&mut self, kind: Kind, name: &Name, node: &Node) -> Result<Object> {
        self.current = Some((kind, name.clone()));
        kind.read(node, self)
    }

    /// The objects read so far, which include all of the kinds that are listed earlier.
    pub(crate) fn config(&self) -> &Config {
        &self.config
    }

    /// Whether the objects that are named may be elsewhere.
    pub(crate) fn is_partial(&self) -> bool {
        self.config.is_part
    }

    /// Reads the file that a `file` key names.
    pub(crate) fn file(&self, node: &Node) -> Result<ListFile> {
        let Some(directory) = self.directory else {
            return Err(ConfigError::new("`file` works only in a configuration read from a file")
                .suggest("list the contents here instead"));
        };
        let path = directory.join(text(node)?);
        Ok(ListFile { owner: self.current.clone(), text: read_file(&path)?, path })
    }

    /// Keeps a file, so that a later refusal can point into it, and a warning can say that it is empty.
    pub(crate) fn keep(&mut self, file: ListFile) {
        self.files.push(file);
    }

    /// Warns of a spelling in the present object, which the object itself will no longer show.
    pub(crate) fn doubt(&mut self, doubt: ConfigError) {
        if let Some((kind, name)) = &self.current
            && self.doubts.len() < MAX_DOUBTS
        {
            self.doubts.push(doubt.in_object(*kind, name));
        }
    }
}

fn object_id(node: &Node) -> Result<ObjectId> {
    let parts = text(node)?.split_once('/');
    parts.and_then(|(kind, name)| Some((Kind::from_key(kind)?, name.into()))).ok_or_else(|| {
        ConfigError::new("this names no object").suggest("write its kind and name, as `mirrors/m`")
    })
}

fn check_format(node: &Node) -> Result<()> {
    match number::<u32>(node)? {
        FORMAT => Ok(()),
        other => Err(ConfigError::new(format!("format {other} is not known"))
            .suggest(format!("this flowsnap reads format {FORMAT}; a newer one may read this"))),
    }
}
