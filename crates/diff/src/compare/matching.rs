//! Which deployed stack goes with which desired one.

use std::collections::{BTreeMap, BTreeSet};

use super::{StackPair, non_ascii};
use crate::read::export_folder;
use crate::resolve::Resolved;
use crate::template::NESTED_STACK;
use crate::value::Text;
use crate::{Error, Result, Side, Stack};

/// A key, the deployed stack and the desired one.
pub type Match<'a> = (Text, Option<&'a Stack>, Option<&'a Stack>);

pub fn outermost<'a>(
    deployed: &'a mut Side,
    desired: &'a mut Side,
    strict: bool,
    notes: &mut Vec<String>,
) -> Result<Vec<Match<'a>>> {
    let lone = |side: &Side| side.stacks.first().filter(|_| !side.is_folder).map(|stack| stack.name.clone());
    let are_single = deployed.stacks.len() <= 1 && desired.stacks.len() <= 1;
    let by_name = !are_single || (deployed.is_folder && desired.is_folder);
    let mut chosen = lone(deployed).or(lone(desired)).filter(|_| by_name);
    if let Some(name) = &mut chosen {
        let (folder, other) =
            if deployed.is_folder { (&*deployed, &mut *desired) } else { (&*desired, &mut *deployed) };
        let names: Vec<&str> = folder.stacks.iter().map(|stack| &*stack.name).collect();
        let in_subfolders: Vec<_> = names.iter().filter(|path| path.rsplit('/').next() == Some(name)).collect();
        if let [only] = *in_subfolders {
            *name = (*only).to_owned();
            other.stacks.iter_mut().for_each(|stack| stack.name.clone_from(name));
        }
        if !names.contains(&&**name) {
            let names = names.join(", ");
            return Err(Error::Request(format!(
                "the folder has no stack called {name}, but {names}: give one of their files"
            )));
        }
        notes.push(format!("Of the folder's {} stacks, only {name} is compared.", names.len()));
    }
    // In a key, a slash leads to a nested stack.
    let key = |stack: &Stack| Text::from(if by_name { stack.name.replace('/', "\\") } else { String::new() });
    let is_chosen = |stack: &Stack| chosen.as_ref().is_none_or(|name| *name == stack.name);
    let mut matches: BTreeMap<Text, (Option<&mut Stack>, Option<&mut Stack>)> = BTreeMap::new();
    for (is_deployed, side) in [(true, deployed), (false, desired)] {
        for stack in side.stacks.iter_mut().filter(|stack| is_chosen(stack)) {
            let (old, new) = matches.entry(key(stack)).or_default();
            if let Some(Stack { name, .. }) = if is_deployed { old } else { new }.replace(stack) {
                return Err(Error::Request(format!("a folder has two stacks called {name}: give one of their files")));
            }
        }
    }
    for (old, new) in matches.values_mut().filter_map(|(old, new)| old.as_mut().zip(new.as_mut())) {
        forget_one_sided_children(old, new);
        if !strict {
            non_ascii::undo(old, new, notes);
        }
    }
    Ok(matches.into_iter().map(|(key, (old, new))| (key, old.map(|old| &*old), new.map(|new| &*new))).collect())
}

/// A child is followed on both sides or on neither: what is unknown on one side is neither empty nor changed.
fn forget_one_sided_children(old: &mut Stack, new: &mut Stack) {
    for (id, before) in old.template.nested_stacks() {
        let after = new.template.root.at(&["Resources", id]);
        let has_moved = before.at(&["Properties", "TemplateURL"]) != after.at(&["Properties", "TemplateURL"]);
        let is_one_sided = match (old.children.get_mut(id), new.children.get_mut(id)) {
            (Some(Some(old)), Some(Some(new))) => {
                forget_one_sided_children(old, new);
                // One copy cannot stand for two URLs.
                has_moved && old.file.is_some() && old.file == new.file
            }
            (Some(Some(_)), None) | (None, Some(Some(_))) => after.get("Type").is(NESTED_STACK),
            _ => false,
        };
        if is_one_sided {
            old.children.remove(id);
            new.children.remove(id);
            new.one_sided.insert(id.clone());
        }
    }
}

type Stacks<'a> = BTreeMap<Text, Resolved<'a>>;

/// Every stack, parents first. A child that one side could not follow is left out: unknown is not empty.
pub fn all<'a>(old: &'a Stacks<'a>, new: &'a Stacks<'a>) -> Vec<StackPair<'a>> {
    let mut pairs: Vec<StackPair<'a>> = Vec::new();
    let mut names: BTreeMap<&str, String> = BTreeMap::new();
    let mut unfollowed = BTreeSet::new();
    for key in old.keys().chain(new.keys()).collect::<BTreeSet<_>>() {
        let (old, new) = (old.get(key), new.get(key));
        let stacks = || [old, new].into_iter().flatten();
        let live = stacks().find(|side| side.stack.live_parameters.is_some());
        let Some(named) = live.or(new).or(old) else { continue };
        let name = match key.rsplit_once('/') {
            None => named.stack.name.clone(),
            Some(_) if unfollowed.contains(&**key) => continue,
            Some((parent, id)) => {
                let Some(parent_name) = names.get(parent) else { continue };
                let parents =
                    pairs.iter().rfind(|pair| **pair.key == *parent).into_iter().flat_map(|pair| [pair.new, pair.old]);
                let folder = parents
                    .flatten()
                    .find_map(|parent| export_folder(parent.stack.template.root.at(&["Resources", id])));
                folder.map_or_else(|| format!("{parent_name}/{id}"), str::to_owned)
            }
        };
        for side in stacks() {
            let nested = side.resources.iter().filter(|(_, resource)| *resource.kind == *NESTED_STACK);
            for (id, _) in nested.filter(|(id, _)| !side.stack.children.contains_key(*id)) {
                unfollowed.insert(format!("{key}/{id}"));
            }
        }
        names.insert(key, name.clone());
        pairs.push(StackPair { key, name, old, new });
    }
    pairs
}
