//! Names every documented item of the released library with its type, so that it stops compiling if one changes.
//!
//! .ci/released compiles it against the release and against this checkout. Add to it only when there is a new release.

#![allow(dead_code, reason = "it is only compiled")]

use std::fmt::{Debug, Display};
use std::hash::Hash;
use std::panic::{RefUnwindSafe, UnwindSafe};

use jiff::Timestamp;
use rollcall::health::{self, Context, Expression, Health, Judge, Rule, Verdict};
use rollcall::status::{self, Child, ChildStatus, Condition, ConditionStatus, Grace, Observation, Obstacle};
use rollcall::status::{Phase, Reason, Status};
use schemars::JsonSchema;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

/// Each type has these traits, and can be sent and shared between threads.
macro_rules! implement {
    ($($type:ty),+ : $($bounds:tt)+) => {
        const _: fn() = || {
            fn check<T: Send + Sync + Unpin + 'static + $($bounds)+>() {}
            $(check::<$type>();)+
        };
    };
}

/// The type has these public fields.
macro_rules! fields {
    ($type:ty { $($field:ident: $field_type:ty),+ $(,)? }) => {
        const _: fn(&mut $type) = |value| {
            $(let _: *mut $field_type = &raw mut value.$field;)+
        };
    };
}

implement!(Context, Expression, Health, Judge, Rule, Verdict, health::Error: Clone + Debug);
implement!(Child, ChildStatus, Condition, ConditionStatus, Grace, Observation: Clone + Debug);
implement!(Obstacle, Phase, Reason, Status: Clone + Debug);
implement!(Expression, Rule, Child, Obstacle, Status: PartialEq);
implement!(Verdict, health::Error, ChildStatus, Condition: Eq);
implement!(Context, Health, ConditionStatus, Phase, Reason: Copy + Eq);
implement!(Judge, Condition, ConditionStatus, Grace, Observation, Status: Default);
implement!(Expression, Rule: Serialize + DeserializeOwned);
implement!(Health, ChildStatus, Condition, ConditionStatus, Phase, Status: Serialize + DeserializeOwned + JsonSchema);
implement!(Context, Verdict, Child, Grace, Observation, Status, health::Error: UnwindSafe + RefUnwindSafe);
implement!(Health: Hash + Display);
implement!(Reason: Ord + Display);
implement!(ConditionStatus: From<bool>);
implement!(health::Error: std::error::Error);

fields!(Context { now: Timestamp, declares_status: Option<bool>, binds_on_first_consumer: bool });
fields!(Verdict { health: Health, reason: String, message: String, stale: bool, recheck_at: Option<Timestamp> });
fields!(Child {
    api_version: String, kind: String, namespace: String, name: String, version: String, verdict: Verdict,
    applied: bool, waiting: bool, conditions: Vec<Condition>, state: Vec<(String, Value)>,
});
fields!(Observation {
    generation: i64, children: Vec<Child>, obstacles: Vec<Obstacle>, version: String, revision: String,
    kept: Vec<String>,
});
fields!(Obstacle { reason: Reason, messages: Vec<String>, stalled: bool });
fields!(Status {
    observed_generation: i64, phase: Option<Phase>, healthy: bool, summary: String, version: String, revision: String,
    last_ready_version: String, errors: Vec<String>, conditions: Vec<Condition>, repeated_conditions: Vec<String>,
    children: Vec<ChildStatus>, kept: Vec<String>, observed_state: Map<String, Value>,
});
fields!(ChildStatus {
    api_version: String, kind: String, namespace: String, name: String, health: Health, reason: String,
    message: String, last_transition_time: Option<Timestamp>, spec_up_to_date: bool, version: String,
});

fn functions() {
    let _: fn(&Value, Timestamp) -> Verdict = health::judge;
    let _: fn(Timestamp) -> Context = Context::at;
    let _: fn(Vec<Rule>) -> Judge = Judge::with_rules;
    let _: fn(Judge) -> Judge = Judge::without_shipped_rules;
    let _: fn(&Judge, &Value, &Context) -> Verdict = Judge::judge;
    let _: fn(&str) -> Result<Expression, health::Error> = Expression::compile;
    let _: fn(&Expression) -> &str = Expression::source;
    let _: fn(&Expression, &Value) -> Result<Option<Value>, health::Error> = Expression::evaluate;
    let _: fn(&Observation, &Status, Timestamp) -> Status = status::fold;
    let _: fn(&Value, Verdict) -> Child = Child::applied;
    let _: fn(&str, &str, &str, &str) -> Child = Child::missing;
    let _: fn(i64, Vec<Child>) -> Observation = Observation::new;
    let _: fn(&mut Grace, &Status, Timestamp) -> Option<Timestamp> = Grace::holds_until;
    let _: fn(&Status) -> Option<&Condition> = Status::ready;
    let _: [fn(&Status, i64) -> bool; 2] = [Status::is_ready, Status::is_stalled];
    let _: fn(&Condition) -> bool = Condition::is_true;
}

/// The arguments have the released bounds and no others.
fn generic_functions(
    text: impl AsRef<str>,
    message: impl Into<String>,
    check: impl Fn(&Value) -> Verdict + Send + Sync + 'static,
) -> (Verdict, Obstacle, Judge) {
    let judge = Judge::default().with_check("group", "Kind", check);
    (Verdict::new(Health::Current, &text, &text), Obstacle::new(Reason::Normal, message), judge)
}

/// These types are exhaustive, so a new variant or field would break their users.
fn exhaustive(health: Health, status: ConditionStatus, time: Option<Timestamp>) -> Condition {
    let (Health::Current
    | Health::InProgress
    | Health::Failed
    | Health::Terminating
    | Health::NotFound
    | Health::Unknown) = health;
    let (ConditionStatus::True | ConditionStatus::False | ConditionStatus::Unknown) = status;
    let [type_, reason, message] = [const { String::new() }; 3];
    Condition { type_, status, reason, message, observed_generation: Some(1_i64), last_transition_time: time }
}

fn variants() {
    let _ = [Phase::Current, Phase::InProgress, Phase::Applying, Phase::Failed];
    let _ = [Phase::VersionMismatch, Phase::Terminating];
    let _ = [Reason::Terminating, Reason::SourceNotReady, Reason::VersionNotFound, Reason::InvalidValues];
    let _ = [Reason::RenderFailed, Reason::Forbidden, Reason::VersionMismatch, Reason::Suspended];
    let _ = [Reason::DependencyNotReady, Reason::PreflightFailed, Reason::ApplyFailed, Reason::ManifestsNotReady];
    let _ = [Reason::AwaitingStatus, Reason::Normal];
    let _ = [health::Error::TooLong, health::Error::TooDeep];
    let _: [fn(String) -> health::Error; 2] = [health::Error::Syntax, health::Error::Evaluation];
}

#[cfg(feature = "controller")]
mod engine {
    use std::net::SocketAddr;
    use std::path::{Path, PathBuf};
    use std::time::Duration;

    use rollcall::controller::{Addon, Controller, Error, Options, crd_of};

    use super::*;

    implement!(Addon, Controller: Sized);
    implement!(Options: Clone + Debug + Default);
    implement!(Error: std::error::Error);

    fields!(Options {
        repository_root: Option<PathBuf>, listen: Option<SocketAddr>, lease: Option<Duration>,
        watch_namespace: Option<String>, selector: Option<String>,
    });

    fn functions<K: kube::CustomResourceExt>() {
        let _: fn() -> Value = crd_of::<K>;
        let _: fn(kube::Client) -> Controller = Controller::new;
        let _: fn(kube::Client, Addon) -> Controller = Controller::for_addon;
        let _: fn(Controller, Options) -> Controller = Controller::with_options;
        let _: [fn(String) -> Error; 2] = [Error::Options, Error::Package];
        let _: fn(SocketAddr, std::io::Error) -> Error = Error::Listen;
        let _ = Error::LeadershipLost;
    }

    fn run(engine: Controller, stop: impl Future<Output = ()> + Send) -> impl Future<Output = Result<(), Error>> + Send {
        engine.run(stop)
    }

    fn load<'a, K: kube::Resource<DynamicType = (), Scope: 'static>>(
        folder: impl AsRef<Path>,
        files: impl IntoIterator<Item = (&'a str, &'a str)>,
    ) -> [Result<Addon, Error>; 2] {
        [Addon::from_folder::<K>(folder, "name"), Addon::from_files::<K>(files, "name")]
    }

    fn hooks<T: DeserializeOwned, K: DeserializeOwned + Send + 'static, F>(
        addon: Addon,
        transform: impl Fn(&T, &mut Vec<Value>) -> Result<(), String> + Send + Sync + 'static,
        preflight: impl Fn(K) -> F + Send + Sync + 'static,
        health: impl Fn(&Value) -> Verdict + Send + Sync + 'static,
    ) -> Addon
    where
        F: Future<Output = Result<(), String>> + Send + 'static,
    {
        addon.transform::<T>(transform).preflight::<K, F>(preflight).health("group", "Kind", health)
    }
}

fn main() {}
