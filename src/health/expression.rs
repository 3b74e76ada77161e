//! CEL over an object.

mod cost;
mod pattern;
#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::fmt;
use std::sync::{Arc, LazyLock};

use cel::common::ast::{EntryExpr, Expr};
use cel::objects::{Key, OptionalValue};
use cel::{Env, ExecutionError, IdedExpr};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::Value;

use super::names;
use super::verdict::one_line;
use crate::manifest::Object;
use cost::{MAX_COST, Meter};

const MAX_BYTES: usize = 4096;
/// Of the syntax tree, which evaluation descends recursively.
const MAX_DEPTH: u16 = 24;
/// A deeper tree is evaluated on a stack of its own. Metering can double the depth, and a level takes about 40 KiB of
/// stack in a debug build.
const MAX_DEPTH_ON_CALLER_STACK: u16 = 10;
/// The parser needs over 100 KiB of stack for each bracket in a debug build.
const LARGE_STACK_BYTES: usize = 64 << 20;

static ENV: LazyLock<Arc<Env>> = LazyLock::new(|| {
    let mut env = Env::stdlib();
    for extension in [cel::extensions::strings, cel::extensions::encoders] {
        let added = env.add_extension(extension);
        debug_assert!(added.is_ok(), "{added:?}");
    }
    Arc::new(env)
});

/// Why an expression could not be compiled or evaluated.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The source is over the limit on size.
    #[error("the expression is longer than {MAX_BYTES} bytes; shorten it")]
    TooLong,
    /// The source is over the limit on nesting.
    #[error("the expression nests more than {MAX_DEPTH} levels deep; simplify it")]
    TooDeep,
    /// The source is not CEL, calls a function that does not exist, or misspells `status`, `spec` or `metadata`.
    #[error("not valid CEL: {0}")]
    Syntax(String),
    /// The expression does not fit the object, or takes too many steps on it.
    #[error("{0}")]
    Evaluation(String),
}

/// A compiled CEL expression whose variables are an object's top-level fields, as in Flux.
///
/// It differs from plain CEL in that absence is never mistaken for an answer: a missing field gives no value
/// rather than an error, and so does `all` over an empty list. The values of a Secret read as null.
///
/// ```
/// use rollcall::health::Expression;
/// use serde_json::json;
///
/// let address = Expression::compile("status.host + ':' + string(status.port)")?;
/// assert_eq!(address.evaluate(&json!({"status": {"host": "db", "port": 5432}}))?, Some(json!("db:5432")));
/// assert_eq!(address.evaluate(&json!({"status": {}}))?, None);
/// # Ok::<(), rollcall::health::Error>(())
/// ```
#[derive(Clone)]
pub struct Expression(Arc<Compiled>);

struct Compiled {
    source: String,
    tree: IdedExpr,
    outline: Outline,
}

/// What [`prepare`] learns about a tree.
#[derive(Default)]
struct Outline {
    /// The names that may be fields of the object.
    variables: Vec<String>,
    /// The variables of loops.
    bound: Vec<String>,
    depth: u16,
}

impl Expression {
    /// Compiles at most 4,096 bytes of CEL, nested at most 24 levels deep.
    pub fn compile(source: &str) -> Result<Self, Error> {
        if source.len() > MAX_BYTES {
            return Err(Error::TooLong);
        }
        let compiled = on_large_stack(|| parse(source), || Error::Syntax("the parser gave up".to_owned()))?;
        Ok(Self(Arc::new(compiled)))
    }

    /// The text that was compiled.
    pub fn source(&self) -> &str {
        &self.0.source
    }

    /// The expression's value; `None` if that is null, or depends on something that the object does not have.
    ///
    /// It fails once it has visited five million values, where 16 bytes of text count as one.
    pub fn evaluate(&self, object: &Value) -> Result<Option<Value>, Error> {
        if self.0.outline.depth <= MAX_DEPTH_ON_CALLER_STACK {
            return self.run(object);
        }
        on_large_stack(|| self.run(object), || Error::Evaluation("the evaluator gave up".to_owned()))
    }

    fn run(&self, object: &Value) -> Result<Option<Value>, Error> {
        let mut context = cel::Context::with_env(ENV.clone());
        for name in self.0.outline.variables.iter().filter(|name| !object[name].is_null()) {
            context.add_variable_from_value(name, variable(object, name));
        }
        let meter = Meter::install(&mut context).map_err(|error| Error::Evaluation(error.to_string()))?;
        match context.resolve(&self.0.tree) {
            _ if meter.is_exceeded() => Err(Error::Evaluation(format!(
                "it visits more than {MAX_COST} values; nest fewer loops, or do less in them"
            ))),
            Ok(value) => to_json(&value).map(|value| (!value.is_null()).then_some(value)),
            Err(ExecutionError::NoSuchKey(_) | ExecutionError::IndexOutOfBounds(_)) => Ok(None),
            Err(ExecutionError::UndeclaredReference(name)) if self.0.outline.variables.contains(&name) => Ok(None),
            Err(error) => Err(Error::Evaluation(one_line(&error.to_string(), 200))),
        }
    }
}

fn on_large_stack<T: Send>(
    work: impl FnOnce() -> Result<T, Error> + Send,
    if_panicked: fn() -> Error,
) -> Result<T, Error> {
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().stack_size(LARGE_STACK_BYTES).spawn_scoped(scope, work);
        let thread = thread.map_err(|error| Error::Evaluation(format!("cannot start a thread: {error}")))?;
        thread.join().unwrap_or_else(|_| Err(if_panicked()))
    })
}

fn parse(source: &str) -> Result<Compiled, Error> {
    let mut tree = ENV.parser().max_recursion_depth(2 * MAX_DEPTH).parse(source).map_err(|errors| {
        match errors.errors.first() {
            _ if errors.errors.iter().any(|error| error.msg.to_lowercase().contains("recursion")) => Error::TooDeep,
            Some(first) => Error::Syntax(one_line(&format!("{}:{}: {}", first.pos.0, first.pos.1, first.msg), 200)),
            None => Error::Syntax("it cannot be parsed".to_owned()),
        }
    })?;
    let mut outline = Outline::default();
    prepare(&mut tree, 0, &mut outline)?;
    Ok(Compiled { source: source.to_owned(), tree, outline })
}

/// Checks the depth and the names, and adds the metering of [`cost`]. Returns how many nodes one evaluation of `node`
/// visits, not counting loop bodies, which are charged when their loop starts.
fn prepare(node: &mut IdedExpr, depth: u16, outline: &mut Outline) -> Result<usize, Error> {
    if depth > MAX_DEPTH {
        return Err(Error::TooDeep);
    }
    outline.depth = outline.depth.max(depth);
    names::check(&node.expr, &outline.bound, &ENV).map_err(Error::Syntax)?;
    if let Expr::Call(call) = &mut node.expr
        && let Some(name) = names::qualified_name(call, &outline.bound)
    {
        // The namespace is not a value, so it must not be evaluated as the call's target.
        (call.func_name, call.target) = (name, None);
    }
    let children: Vec<&mut IdedExpr> = match &mut node.expr {
        Expr::Ident(name) if !outline.variables.contains(name) => {
            outline.variables.push(name.clone());
            Vec::new()
        }
        Expr::Ident(_) | Expr::Literal(_) | Expr::Unspecified => Vec::new(),
        Expr::Select(select) => vec![&mut select.operand],
        Expr::Call(call) => call.target.as_deref_mut().into_iter().chain(&mut call.args).collect(),
        Expr::List(list) => list.elements.iter_mut().collect(),
        Expr::Map(map) => (map.entries.iter_mut())
            .flat_map(|entry| match &mut entry.expr {
                EntryExpr::MapEntry(entry) => vec![&mut entry.key, &mut entry.value],
                EntryExpr::StructField(field) => vec![&mut field.value],
            })
            .collect(),
        Expr::Struct(message) => return Err(Error::Syntax(format!("there is no type {}", message.type_name))),
        Expr::Comprehension(each) => {
            outline.bound.push(each.iter_var.clone());
            let mut outside = 1;
            for child in [&mut each.iter_range, &mut each.accu_init, &mut each.result] {
                outside += prepare(child, depth + 1, outline)?;
            }
            let body =
                prepare(&mut each.loop_cond, depth + 1, outline)? + prepare(&mut each.loop_step, depth + 1, outline)?;
            cost::instrument_comprehension(each, body);
            return Ok(outside);
        }
    };
    let mut size = 1;
    for child in children {
        size += prepare(child, depth + 1, outline)?;
    }
    cost::instrument(&mut node.expr);
    Ok(size)
}

fn variable(object: &Value, name: &str) -> cel::Value {
    if !object.is("", "Secret") {
        return to_cel(&object[name]);
    }
    match name {
        "data" | "stringData" => {
            let keys = object[name].as_object().into_iter().flat_map(|data| data.keys());
            keys.map(|key| (key.clone(), cel::Value::Null)).collect::<HashMap<_, _>>().into()
        }
        // kubectl keeps a copy of the data in an annotation.
        "metadata" => {
            let mut metadata = object[name].clone();
            metadata.map_at(&["annotations"]).remove("kubectl.kubernetes.io/last-applied-configuration");
            to_cel(&metadata)
        }
        _ => to_cel(&object[name]),
    }
}

/// Whole numbers become signed, as CEL's literals are, and null fields become absent.
fn to_cel(value: &Value) -> cel::Value {
    match value {
        Value::Null => cel::Value::Null,
        Value::Bool(holds) => cel::Value::Bool(*holds),
        Value::Number(number) => {
            number.as_i64().map_or_else(|| cel::Value::Float(number.as_f64().unwrap_or(f64::NAN)), cel::Value::Int)
        }
        Value::String(text) => text.as_str().into(),
        Value::Array(items) => items.iter().map(to_cel).collect::<Vec<_>>().into(),
        Value::Object(fields) => {
            let present = fields.iter().filter(|(_, value)| !value.is_null());
            let field = |key: &str, value: &Value| match value {
                // A condition in a file, whose `status: True` lacks its quotes.
                Value::Bool(holds) if key == "status" && fields.contains_key("type") => {
                    if *holds { "True" } else { "False" }.into()
                }
                _ => to_cel(value),
            };
            present.map(|(key, value)| (key.clone(), field(key, value))).collect::<HashMap<_, _>>().into()
        }
    }
}

fn to_json(value: &cel::Value) -> Result<Value, Error> {
    Ok(match value {
        cel::Value::Null => Value::Null,
        cel::Value::Bool(holds) => (*holds).into(),
        cel::Value::Int(number) => (*number).into(),
        cel::Value::UInt(number) => (*number).into(),
        cel::Value::Float(number) => (*number).into(),
        cel::Value::String(text) => text.as_str().into(),
        cel::Value::Timestamp(time) => time.to_rfc3339().into(),
        cel::Value::List(items) => items.iter().map(to_json).collect::<Result<_, _>>()?,
        cel::Value::Map(map) => {
            let name = |key: &Key| if let Key::String(name) = key { name.to_string() } else { key.to_string() };
            let mut fields: Vec<_> = map.map.iter().map(|(key, value)| (name(key), value)).collect();
            fields.sort_by(|a, b| a.0.cmp(&b.0));
            let fields = fields.into_iter().map(|(key, value)| Ok((key, to_json(value)?)));
            Value::Object(fields.collect::<Result<_, Error>>()?)
        }
        other => match <&OptionalValue>::try_from(other) {
            Ok(optional) => optional.value().map_or(Ok(Value::Null), to_json)?,
            Err(_) => {
                let message = format!("JSON cannot hold a value of type {}; put it in string()", other.type_of());
                return Err(Error::Evaluation(message));
            }
        },
    })
}

impl fmt::Debug for Expression {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Expression").field(&self.source()).finish()
    }
}

impl PartialEq for Expression {
    fn eq(&self, other: &Self) -> bool {
        self.source() == other.source()
    }
}

impl Serialize for Expression {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.source())
    }
}

impl<'de> Deserialize<'de> for Expression {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::compile(&String::deserialize(deserializer)?).map_err(serde::de::Error::custom)
    }
}
