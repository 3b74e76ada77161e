//! Limits the work of one evaluation, which the CEL library does not.
//!
//! [`instrument`] rewrites the syntax tree so that every step whose work depends on the data goes through one of the
//! functions of a [`Meter`], which charges for the work before it is done. The unit is a visit: one value, or 16 bytes
//! of text, read or produced. No source can name these functions, since their names start with `@`.

use std::collections::HashMap;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError};

use cel::common::ast::{CallExpr, ComprehensionExpr, EntryExpr, Expr, LiteralValue, operators};
use cel::common::types::{CelBool, CelBytes, CelInt, CelList, CelMap, CelOptional, CelString};
use cel::common::value::{CowVal, Val};
use cel::{ExecutionError, FunctionContext, IdedExpr};

use super::pattern::Pattern;

pub(super) const MAX_COST: usize = 5_000_000;
const BYTES_PER_VISIT: usize = 16;
/// The fixed cost of calling a function.
const CALL_COST: usize = 8;

/// `@loop(list, cost of the body, whether an empty list gives no value)`
const LOOP: &str = "@loop";
/// `@bind(value)`: the value that `optMap` gives its variable.
const BIND: &str = "@bind";
/// `@read(value)`: a value that is about to be compared or copied.
const READ: &str = "@read";
/// `@size(value)`: the operand of `size`, which counts the characters of a text.
const SIZE: &str = "@size";
/// `@search(value)`: the right side of `in`.
const SEARCH: &str = "@search";
/// `@lookup(value, key)`: `value.?key` and `value[?key]`, which copy what they find.
const LOOKUP: &str = "@lookup";
/// `@call(name, whether it is a method, operands...)`: any other function, and `+`.
const CALL: &str = "@call";
/// The variable in which the library's macros gather their result.
const ACCUMULATOR: &str = "@result";

fn node(expr: Expr) -> IdedExpr {
    IdedExpr { id: 0, expr }
}

fn call(name: &str, args: Vec<IdedExpr>) -> Expr {
    Expr::Call(CallExpr { func_name: name.to_owned(), target: None, args })
}

fn flag(value: bool) -> IdedExpr {
    node(Expr::Literal(LiteralValue::Boolean(value.into())))
}

/// Routes an operand through a charging function, if it can be a reference to existing data. Anything else was
/// charged for when it was built.
fn charge_operand(operand: &mut IdedExpr, function: &str) {
    let may_be_reference = match &operand.expr {
        Expr::Ident(name) => name != ACCUMULATOR,
        Expr::Select(select) => !select.test,
        Expr::Call(call) => [operators::INDEX, operators::CONDITIONAL].contains(&call.func_name.as_str()),
        Expr::Literal(LiteralValue::String(text)) => text.inner().len() > 16 * BYTES_PER_VISIT,
        Expr::Literal(LiteralValue::Bytes(_)) => true,
        _ => false,
    };
    if may_be_reference {
        operand.expr = call(function, vec![std::mem::take(operand)]);
    }
}

/// Rewrites one node whose children are rewritten already.
pub(super) fn instrument(expr: &mut Expr) {
    match expr {
        Expr::Call(function) => instrument_call(function),
        Expr::List(list) => list.elements.iter_mut().for_each(|item| charge_operand(item, READ)),
        Expr::Map(map) => {
            for entry in &mut map.entries {
                if let EntryExpr::MapEntry(entry) = &mut entry.expr {
                    charge_operand(&mut entry.key, READ);
                    charge_operand(&mut entry.value, READ);
                }
            }
        }
        _ => {}
    }
}

/// Likewise for a loop whose body has `size` nodes.
pub(super) fn instrument_comprehension(each: &mut ComprehensionExpr, size: usize) {
    // `optMap` binds its variable with a loop over nothing.
    if each.accu_var != ACCUMULATOR {
        each.accu_init.expr = call(BIND, vec![std::mem::take(&mut each.accu_init)]);
        return charge_operand(&mut each.result, READ);
    }
    let is_all = each.accu_init.expr == Expr::Literal(LiteralValue::Boolean(true.into()))
        && matches!(&each.loop_step.expr, Expr::Call(step) if step.func_name == operators::LOGICAL_AND);
    let size = node(Expr::Literal(LiteralValue::Int((size as i64).into())));
    each.iter_range.expr = call(LOOP, vec![std::mem::take(&mut each.iter_range), size, flag(is_all)]);
}

fn instrument_call(function: &mut CallExpr) {
    use operators::*;
    match (function.func_name.as_str(), &mut function.args[..]) {
        (LOGICAL_AND | LOGICAL_OR | LOGICAL_NOT | NOT_STRICTLY_FALSE | CONDITIONAL | NEGATE, _) => {}
        // The library appends in place only if it finds this step as its macro wrote it.
        (ADD, [IdedExpr { expr: Expr::Ident(name), .. }, _]) if name == ACCUMULATOR => {}
        (EQUALS | NOT_EQUALS | LESS | LESS_EQUALS | GREATER | GREATER_EQUALS, operands)
        | (SUBSTRACT | MULTIPLY | DIVIDE | MODULO, operands) => {
            operands.iter_mut().for_each(|operand| charge_operand(operand, READ));
        }
        (INDEX, [_, key]) => charge_operand(key, READ),
        (IN, [item, collection]) => {
            charge_operand(item, READ);
            charge_operand(collection, SEARCH);
        }
        (OPT_SELECT | OPT_INDEX, _) => function.func_name = LOOKUP.to_owned(),
        ("size", operands) => {
            function.target.as_deref_mut().into_iter().chain(operands).for_each(|it| charge_operand(it, SIZE));
        }
        _ => {
            let name = std::mem::replace(&mut function.func_name, CALL.to_owned());
            let header = [node(Expr::Literal(LiteralValue::String(name.into()))), flag(function.target.is_some())];
            function.args.splice(0..0, header.into_iter().chain(function.target.take().map(|target| *target)));
        }
    }
}

/// The cost of one evaluation so far.
#[derive(Default)]
pub(super) struct Meter {
    spent: AtomicUsize,
    /// The weight of the heaviest optional that a variable holds. The library copies from an optional on every
    /// `.field`.
    heaviest_optional: AtomicUsize,
    patterns: Mutex<HashMap<String, Pattern>>,
}

type Outcome<'c, 'v> = Result<CowVal<'c, 'v>, ExecutionError>;
type Charge = for<'c, 'v> fn(&Meter, &mut FunctionContext<'c, 'v>) -> Outcome<'c, 'v>;
type Function = Box<dyn for<'c, 'v> Fn(&mut FunctionContext<'c, 'v>) -> Outcome<'c, 'v> + Send + Sync>;

impl Meter {
    /// Adds the functions that an instrumented tree calls.
    pub fn install(context: &mut cel::Context<'_, '_>) -> Result<Arc<Self>, cel::DeclarationError> {
        let meter = Arc::new(Self::default());
        let functions: [(&str, Charge); 7] = [
            (LOOP, Self::enter_loop),
            (BIND, |meter, call| meter.pass(call, |value| meter.bound_weight(value))),
            (READ, |meter, call| meter.pass(call, weight)),
            (SIZE, |meter, call| meter.pass(call, |value| text(value).len() / BYTES_PER_VISIT)),
            (SEARCH, |meter, call| meter.pass(call, |it| it.downcast_ref::<CelList>().map_or(1, |_| weight(it)))),
            (LOOKUP, Self::lookup),
            (CALL, Self::call),
        ];
        for (name, charge) in functions {
            let meter = meter.clone();
            // `||` and `exists` carry on after an error, so past the limit every step must fail before it does any
            // work.
            let function: Function = Box::new(move |call| meter.spend(0).and_then(|()| charge(&meter, call)));
            context.add_function(name, function)?;
        }
        Ok(meter)
    }

    pub fn is_exceeded(&self) -> bool {
        self.spent.load(Relaxed) > MAX_COST
    }

    pub fn spend(&self, cost: usize) -> Result<(), ExecutionError> {
        self.spent.store(self.spent.load(Relaxed).saturating_add(cost), Relaxed);
        if self.is_exceeded() { Err(ExecutionError::function_error("cost", "over the limit")) } else { Ok(()) }
    }

    /// Charges for the first argument, and returns it without a copy.
    fn pass<'c, 'v>(&self, call: &mut FunctionContext<'c, 'v>, cost: impl Fn(&dyn Val) -> usize) -> Outcome<'c, 'v> {
        let value = call.args.drain(..).next().ok_or_else(ExecutionError::missing_argument_or_target)?;
        self.spend(cost(value.as_ref())).map(|()| value)
    }

    /// The weight of a value that goes into a variable.
    fn bound_weight(&self, value: &dyn Val) -> usize {
        weigh(value, &mut |optional| _ = self.heaviest_optional.fetch_max(optional, Relaxed))
    }

    fn enter_loop<'c, 'v>(&self, call: &mut FunctionContext<'c, 'v>) -> Outcome<'c, 'v> {
        let [list, body, needs_item] = &call.args[..] else { return Err(ExecutionError::missing_argument_or_target()) };
        let items = list.as_iterable().and(list.as_sizer()).map(|list| *list.size().inner() as usize);
        if items == Some(0) && is_true(needs_item.as_ref()) {
            return Err(ExecutionError::no_such_key("an item for all()"));
        }
        let body = body.downcast_ref::<CelInt>().map_or(1, |size| *size.inner() as usize);
        self.pass(call, |list| {
            let weight = self.bound_weight(list);
            let turn = body.saturating_mul(1 + self.heaviest_optional.load(Relaxed));
            turn.saturating_mul(items.unwrap_or_default()).saturating_add(weight)
        })
    }

    fn lookup<'c, 'v>(&self, call: &mut FunctionContext<'c, 'v>) -> Outcome<'c, 'v> {
        let [value, key] = &call.args[..] else { return Err(ExecutionError::missing_argument_or_target()) };
        let value = value.downcast_ref::<CelOptional>().map_or(Some(value.as_ref()), CelOptional::inner);
        let found = value.and_then(|value| value.as_indexer()?.get(key.as_ref()).ok());
        self.spend(weight(key.as_ref()) + found.as_ref().map_or(0, |found| weight(found.as_ref())))?;
        Ok(CowVal::owned(found.map_or_else(CelOptional::none, |found| CelOptional::of(found.into_owned()))))
    }

    /// Charges for a call, then has the library make it. The cost can depend on all the operands together.
    fn call<'c, 'v>(&self, call: &mut FunctionContext<'c, 'v>) -> Outcome<'c, 'v> {
        let [name, is_method, operands @ ..] = &call.args[..] else {
            return Err(ExecutionError::missing_argument_or_target());
        };
        let (name, is_method) = (text(name.as_ref()).to_owned(), is_true(is_method.as_ref()));
        let operands: Vec<&dyn Val> = operands.iter().map(|operand| operand.as_ref() as &dyn Val).collect();
        operands.iter().try_for_each(|operand| self.spend(weight(*operand)))?;
        self.spend(extra_cost(&name, &operands).saturating_add(CALL_COST))?;
        if let ("matches", [subject, pattern]) = (name.as_str(), &operands[..])
            && let (Some(subject), Some(pattern)) =
                (subject.downcast_ref::<CelString>(), pattern.downcast_ref::<CelString>())
        {
            return Ok(CowVal::owned(CelBool::from(self.matches(subject.inner(), pattern.inner())?)));
        }

        let mut scope = call.ptx.new_inner_scope();
        let mut args = Vec::new();
        for (index, operand) in call.args.drain(2..).enumerate() {
            let variable = format!("@{index}");
            scope.add_variable_as_val(&variable, operand.into_owned());
            args.push(node(Expr::Ident(variable)));
        }
        let target = is_method.then(|| Box::new(args.remove(0)));
        let original = node(Expr::Call(CallExpr { func_name: name, target, args }));
        let result = cel::Value::resolve_val(&original, &scope)?.into_owned();
        self.spend(weight(result.as_ref()))?;
        Ok(CowVal::Owned(result))
    }

    /// The library would compile the pattern again on every call.
    fn matches(&self, subject: &str, source: &str) -> Result<bool, ExecutionError> {
        let mut patterns = self.patterns.lock().unwrap_or_else(PoisonError::into_inner);
        if !patterns.contains_key(source) {
            patterns.insert(source.to_owned(), Pattern::compile(source, self)?);
        }
        patterns[source].matches(subject, self)
    }
}

/// For the functions whose work or result can be far larger than their operands.
fn extra_cost(function: &str, operands: &[&dyn Val]) -> usize {
    let occurrences = |subject: &dyn Val, part: &dyn Val| text(subject).matches(text(part)).count();
    match (function, operands) {
        ("replace", [subject, from, to, ..]) => {
            occurrences(*subject, *from).saturating_mul(1 + text(*to).len()) / BYTES_PER_VISIT
        }
        ("split", [subject, separator, ..]) => occurrences(*subject, *separator),
        ("join", [list, separator]) => {
            let items = list.downcast_ref::<CelList>().map_or(0, |list| list.inner().len());
            items.saturating_mul(text(*separator).len()) / BYTES_PER_VISIT
        }
        // These compare the part at every position.
        ("indexOf" | "lastIndexOf", [subject, part, ..]) => weight(*subject).saturating_mul(weight(*part)),
        _ => 0,
    }
}

fn text<'a>(value: &'a (dyn Val + '_)) -> &'a str {
    value.downcast_ref::<CelString>().map_or("", CelString::inner)
}

fn is_true(value: &dyn Val) -> bool {
    value.downcast_ref::<CelBool>().is_some_and(|value| *value.inner())
}

/// How many values a value consists of. Long text counts as several.
fn weight(value: &dyn Val) -> usize {
    weigh(value, &mut |_| {})
}

fn weigh(value: &dyn Val, on_optional: &mut dyn FnMut(usize)) -> usize {
    1 + if let Some(list) = value.downcast_ref::<CelList>() {
        list.inner().iter().map(|item| weigh(item.as_ref(), on_optional)).sum()
    } else if let Some(map) = value.downcast_ref::<CelMap>() {
        map.inner().iter().map(|(key, item)| weight(key.inner()) + weigh(item.as_ref(), on_optional)).sum()
    } else if let Some(optional) = value.downcast_ref::<CelOptional>() {
        let inner = optional.inner().map_or(0, weight);
        on_optional(inner);
        inner
    } else {
        value.downcast_ref::<CelBytes>().map_or(text(value).len(), |bytes| bytes.inner().len()) / BYTES_PER_VISIT
    }
}
