//! The values of a template. Subtrees are shared, so cloning is cheap and untouched parts are never copied.

use std::sync::Arc;

use crate::template::LOOP;

pub type Text = Arc<str>;

/// It has no `Debug`, since it may hold secrets.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Value {
    /// Also stands for an absent value.
    #[default]
    Null,
    /// Every scalar, as it is spelled: CloudFormation does not tell `40` from `"40"`, but does `1.10` from `1.1`.
    Text(Text),
    List(Arc<[Value]>),
    /// Sorted by key.
    Map(Arc<[(Text, Value)]>),
    /// Only in resolved values.
    Symbol(Arc<Symbol>),
}

/// What cannot be known, or must not be shown, before the deployment.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Symbol {
    /// A `Ref` to a resource, or with an attribute a `GetAtt`.
    Resource(Address, Option<Text>),
    /// A parameter or pseudo parameter without a value.
    Input(Address),
    /// The result of `Join` or `Sub`. No two texts are adjacent.
    Concat(Vec<Value>),
    /// Any other function, by its long name.
    Call(Text, Value),
    /// From a `NoEcho` parameter, or from a parameter or mapping that feeds a secret.
    Secret(Value),
}

/// A name within one stack of a comparison.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Address {
    pub stack: Text,
    pub id: Text,
}

static NULL: Value = Value::Null;

impl From<&str> for Value {
    fn from(text: &str) -> Self {
        Self::Text(text.into())
    }
}

impl From<String> for Value {
    fn from(text: String) -> Self {
        Self::Text(text.into())
    }
}

impl From<Symbol> for Value {
    fn from(symbol: Symbol) -> Self {
        Self::Symbol(Arc::new(symbol))
    }
}

/// Reading. A value of another shape reads as empty.
impl Value {
    pub fn is_null(&self) -> bool {
        matches!(self, Self::Null)
    }

    pub fn text(&self) -> Option<&str> {
        if let Self::Text(text) = self { Some(text) } else { None }
    }

    pub fn is(&self, text: &str) -> bool {
        self.text() == Some(text)
    }

    pub fn items(&self) -> &[Self] {
        if let Self::List(items) = self { items } else { &[] }
    }

    /// The items of a list, or the value itself where one item may stand for a list.
    pub fn one_or_many(&self) -> &[Self] {
        match self {
            Self::Null | Self::List(_) => self.items(),
            _ => std::slice::from_ref(self),
        }
    }

    pub fn entries(&self) -> &[(Text, Self)] {
        if let Self::Map(entries) = self { entries } else { &[] }
    }

    pub fn get(&self, key: &str) -> &Self {
        let entries = self.entries();
        let found = entries.binary_search_by(|(name, _)| (**name).cmp(key)).ok();
        found.and_then(|index| entries.get(index)).map_or(&NULL, |(_, value)| value)
    }

    pub fn at(&self, path: &[&str]) -> &Self {
        path.iter().fold(self, |value, key| value.get(key))
    }

    pub fn symbol(&self) -> Option<&Symbol> {
        if let Self::Symbol(symbol) = self { Some(symbol) } else { None }
    }

    /// The name and the argument, if this is an intrinsic function as a template writes it.
    pub fn function(&self) -> Option<(&str, &Self)> {
        match self.entries() {
            [(name, argument)] if &**name == "Ref" || (name.starts_with("Fn::") && !name.starts_with(LOOP)) => {
                Some((name, argument))
            }
            _ => None,
        }
    }

    /// The argument, if this is an unresolved call of `function`.
    pub fn argument_of(&self, function: &str) -> Option<&Self> {
        match self.symbol()? {
            Symbol::Call(name, argument) if **name == *function => Some(argument),
            _ => None,
        }
    }

    /// The test and both branches of an `Fn::If` whose condition is not known.
    pub fn choice(&self) -> Option<&[Self; 3]> {
        self.argument_of("Fn::If")?.items().try_into().ok()
    }

    pub fn revealed(&self) -> &Self {
        match self.symbol() {
            Some(Symbol::Secret(value)) => value.revealed(),
            _ => self,
        }
    }

    pub fn children(&self) -> impl Iterator<Item = &Self> {
        let unnamed = match self.symbol() {
            Some(Symbol::Concat(parts)) => parts,
            Some(Symbol::Call(_, value) | Symbol::Secret(value)) => std::slice::from_ref(value),
            _ => self.items(),
        };
        unnamed.iter().chain(self.entries().iter().map(|(_, value)| value))
    }

    /// Visits this value and everything in it.
    pub fn walk<'a>(&'a self, visit: &mut impl FnMut(&'a Self)) {
        visit(self);
        self.children().for_each(|child| child.walk(visit));
    }

    pub fn any(&self, test: &impl Fn(&Self) -> bool) -> bool {
        test(self) || self.children().any(|child| child.any(test))
    }
}

/// Building.
impl Value {
    pub fn list(items: impl IntoIterator<Item = Self>) -> Self {
        Self::List(items.into_iter().collect())
    }

    /// Of entries with the same key, the first stays.
    pub fn map<K: Into<Text>>(entries: impl IntoIterator<Item = (K, Self)>) -> Self {
        let mut entries: Vec<(Text, Self)> = entries.into_iter().map(|(key, value)| (key.into(), value)).collect();
        entries.sort_by(|a, b| a.0.cmp(&b.0));
        entries.dedup_by(|a, b| a.0 == b.0);
        Self::Map(entries.into())
    }

    pub fn call(function: &str, argument: Self) -> Self {
        Symbol::Call(function.into(), argument).into()
    }

    pub fn filtered(&self, keep: impl Fn(&str, &Self) -> bool) -> Self {
        Self::Map(self.entries().iter().filter(|(key, value)| keep(key, value)).cloned().collect())
    }

    /// Creates the maps on the way. A null removes the entry.
    pub fn set(&mut self, path: &[&str], value: Self) {
        let Some((key, rest)) = path.split_first() else {
            *self = value;
            return;
        };
        let mut child = self.get(key).clone();
        if child.is_null() && value.is_null() {
            return;
        }
        child.set(rest, value);
        let others = self.entries().iter().filter(|(name, _)| **name != **key).cloned();
        *self = Self::map(others.chain((!child.is_null()).then(|| (Text::from(*key), child))));
    }

    /// This value with the children that `replace` returns something for, or None if it never does.
    pub fn with_children(&self, mut replace: impl FnMut(Option<&Text>, &Self) -> Option<Self>) -> Option<Self> {
        match self {
            Self::Null | Self::Text(_) => None,
            Self::List(items) => replaced(items, |item| replace(None, item)).map(Self::list),
            Self::Map(entries) => {
                let entry = |(key, value): &(Text, Self)| replace(Some(key), value).map(|value| (key.clone(), value));
                replaced(entries, entry).map(|entries| Self::Map(entries.into()))
            }
            Self::Symbol(symbol) => Some(Self::from(match &**symbol {
                Symbol::Concat(parts) => Symbol::Concat(replaced(parts, |part| replace(None, part))?),
                Symbol::Call(name, argument) => Symbol::Call(name.clone(), replace(None, argument)?),
                Symbol::Secret(value) => Symbol::Secret(replace(None, value)?),
                Symbol::Resource(..) | Symbol::Input(_) => return None,
            })),
        }
    }

    /// Replaces the outermost values that `replace` returns something for.
    pub fn rewritten(&self, replace: &mut impl FnMut(&Self) -> Option<Self>) -> Self {
        self.rewrite(replace).unwrap_or_else(|| self.clone())
    }

    fn rewrite(&self, replace: &mut impl FnMut(&Self) -> Option<Self>) -> Option<Self> {
        replace(self).or_else(|| self.with_children(|_, child| child.rewrite(replace)))
    }

    /// Rewrites every key and every text.
    pub fn with_texts_replaced(&self, replace_text: &impl Fn(&str) -> String) -> Self {
        match self {
            Self::Text(text) => replace_text(text).into(),
            Self::List(items) => Self::list(items.iter().map(|item| item.with_texts_replaced(replace_text))),
            Self::Map(entries) => Self::map(
                entries.iter().map(|(key, value)| (replace_text(key), value.with_texts_replaced(replace_text))),
            ),
            Self::Null | Self::Symbol(_) => self.clone(),
        }
    }
}

fn replaced<T: Clone>(items: &[T], mut replace: impl FnMut(&T) -> Option<T>) -> Option<Vec<T>> {
    let (first, replacement) = items.iter().enumerate().find_map(|(index, item)| Some((index, replace(item)?)))?;
    let after = items.iter().skip(first + 1).map(|item| replace(item).unwrap_or_else(|| item.clone()));
    Some(items.iter().take(first).cloned().chain([replacement]).chain(after).collect())
}

/// Every key of two maps in order, with its value in each.
pub fn side_by_side<'a>(old: &'a Value, new: &'a Value) -> impl Iterator<Item = (&'a Text, &'a Value, &'a Value)> {
    let (mut old, mut new) = (old.entries().iter().peekable(), new.entries().iter().peekable());
    std::iter::from_fn(move || {
        let key = [old.peek().copied(), new.peek().copied()].into_iter().flatten().map(|(key, _)| key).min()?;
        let value = |entry: Option<&'a (Text, Value)>| entry.map_or(&NULL, |(_, value)| value);
        Some((key, value(old.next_if(|entry| entry.0 == *key)), value(new.next_if(|entry| entry.0 == *key))))
    })
}
