//! Conditions in the Common Expression Language, on JSON values.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use cel::{Context, Deadline, Env, ExecutionError, Interrupt, Program, RuntimeOptions, extensions};
use serde_json::Value;

pub const LONGEST_EXPRESSION: usize = 4096;
const MOST_ITERATIONS: u64 = 1_000_000;
/// For all the values together.
const TIME_LIMIT: Duration = Duration::from_secs(5);
/// The parser and the interpreter recurse. This holds the deepest expression of that length.
const STACK_BYTES: usize = 256 << 20;

static ENVIRONMENT: LazyLock<Arc<Env>> = LazyLock::new(|| {
    let mut environment = Env::stdlib().with_optional_support(true);
    // Adding one fails only if it is there already.
    let _ = environment.add_extension(extensions::strings);
    let _ = environment.add_extension(extensions::lists);
    let _ = environment.add_extension(extensions::sets);
    environment.set_options(RuntimeOptions::default().with_max_iterations(MOST_ITERATIONS));
    Arc::new(environment)
});

/// No message quotes a value of the object.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("the expression is longer than {LONGEST_EXPRESSION} bytes")]
    TooLong,
    #[error("the expression is not valid CEL: {0}")]
    Syntax(String),
    #[error("it has no field {0}; test for one that may be absent with has()")]
    NoSuchField(String),
    #[error("{0} is neither a variable nor a function here")]
    Undeclared(String),
    #[error("the expression takes more than {MOST_ITERATIONS} iterations or {TIME_LIMIT:?}")]
    TooCostly,
    #[error("the expression gives neither true nor false")]
    NotBoolean,
    #[error("the expression applies an operator or a function to a value that it does not take")]
    Operand,
    #[error("the CEL interpreter failed")]
    Interpreter,
}

/// Whether the text is an expression.
pub fn check(expression: &str) -> Result<(), Error> {
    evaluate(expression, "", &[]).map(drop)
}

/// The result for each of `values`, which the expression knows as `variable`.
pub fn evaluate(expression: &str, variable: &str, values: &[Value]) -> Result<Vec<Result<bool, Error>>, Error> {
    if expression.len() > LONGEST_EXPRESSION {
        return Err(Error::TooLong);
    }
    let work = || {
        let program = ENVIRONMENT.compile(expression).map_err(|errors| {
            let first = errors.errors.first();
            Error::Syntax(first.map(|error| format!("{} (column {})", error.msg, error.pos.1)).unwrap_or_default())
        })?;
        let deadline = Deadline::after(TIME_LIMIT);
        Ok(values.iter().map(|value| execute(&program, variable, value, &deadline)).collect())
    };
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, work);
        thread.ok().and_then(|thread| thread.join().ok()).unwrap_or(Err(Error::Interpreter))
    })
}

fn execute(program: &Program, variable: &str, value: &Value, deadline: &dyn Interrupt) -> Result<bool, Error> {
    if deadline.is_interrupted() {
        return Err(Error::TooCostly);
    }
    let mut context = Context::with_env(Arc::clone(&ENVIRONMENT));
    context.set_interrupt(deadline);
    context.add_variable_from_value(variable, converted(value));
    match program.execute(&context) {
        Ok(cel::Value::Bool(holds)) => Ok(holds),
        Ok(_) => Err(Error::NotBoolean),
        Err(ExecutionError::NoSuchKey(key)) => Err(Error::NoSuchField(key.to_string())),
        Err(ExecutionError::UndeclaredReference(name)) => Err(Error::Undeclared(name.to_string())),
        Err(ExecutionError::IterationBudgetExceeded { .. } | ExecutionError::Interrupted) => Err(Error::TooCostly),
        Err(_) => Err(Error::Operand),
    }
}

/// As in Kubernetes, a whole number is signed. The library's own conversion makes it unsigned, and `x - 1` an error.
fn converted(value: &Value) -> cel::Value {
    match value {
        Value::Null => cel::Value::Null,
        Value::Bool(value) => cel::Value::Bool(*value),
        Value::Number(number) => {
            number.as_i64().map_or_else(|| cel::Value::Float(number.as_f64().unwrap_or(f64::NAN)), cel::Value::Int)
        }
        Value::String(text) => text.as_str().into(),
        Value::Array(items) => items.iter().map(converted).collect::<Vec<_>>().into(),
        Value::Object(fields) => {
            fields.iter().map(|(name, value)| (name.clone(), converted(value))).collect::<HashMap<_, _>>().into()
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn result(expression: &str) -> Result<bool, Error> {
        let object =
            json!({"spec": {"size": 3, "word": "hunter2"}, "conditions": [{"type": "Ready", "status": "True"}]});
        evaluate(expression, "object", &[object])?.remove(0)
    }

    #[test]
    fn expressions_mean_what_they_mean_in_kubernetes() {
        for expression in [
            "object.spec.size - 1 == 2",
            "object.conditions.exists(c, c.type == 'Ready' && c.status.lowerAscii() == 'true')",
            "!has(object.status) || object.status.ready",
            "object.status.ready || true",
            "object.?status.?ready.orValue(true)",
            "duration('90s') > duration('1m')",
        ] {
            assert_eq!(result(expression), Ok(true), "{expression}");
        }
        assert_eq!(result("object.spec.size > 3"), Ok(false));
    }

    #[test]
    fn a_mistake_is_an_error_that_quotes_no_value() {
        assert_eq!(result("object.status.ready"), Err(Error::NoSuchField("status".into())));
        assert_eq!(result("status.ready"), Err(Error::Undeclared("status".into())));
        assert_eq!(result("object.spec.word"), Err(Error::NotBoolean));
        assert_eq!(result("object.spec.word + 1 == 2"), Err(Error::Operand));
        assert!(matches!(result("object.spec.size >"), Err(Error::Syntax(_))));
    }

    #[test]
    fn an_evaluation_ends_when_its_time_is_up() {
        let program = ENVIRONMENT.compile("object.all(a, object.all(b, true))").unwrap();
        let checks = std::sync::atomic::AtomicU32::new(0);
        let deadline = || checks.fetch_add(1, std::sync::atomic::Ordering::Relaxed) > 0;
        assert_eq!(execute(&program, "object", &json!(vec![0; 100]), &deadline), Err(Error::TooCostly));
    }

    #[test]
    fn no_expression_exhausts_the_stack() {
        let half = LONGEST_EXPRESSION / 2 - 2;
        assert!(result(&format!("{}1{}", "(".repeat(half), ")".repeat(half))).is_err());
        assert!(result(&format!("{}1", "1+".repeat(half))).is_err());
        assert_eq!(result(&"1".repeat(LONGEST_EXPRESSION + 1)), Err(Error::TooLong));
    }
}
