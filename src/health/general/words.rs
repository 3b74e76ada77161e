//! What the words in a phase, a reason or a condition's type say about health.

/// What a piece of status says, from best to worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::health) enum Meaning {
    Healthy,
    /// Switched off or paused, perhaps on purpose.
    Idle,
    /// Not healthy, with no word on why.
    NotReady,
    Progressing,
    /// An error that a retry, or an object that is yet to be created, may fix.
    Error,
    /// An error that needs a person.
    Fatal,
}

/// Each list is separated by spaces. An entry that ends in `*` is a prefix.
const FATAL: &str = "invalid* rejected fatal terminal unrecoverable irrecoverable permanent* stalled unsupported \
    misconfig* malformed illegal inadmissible unsatisfiable abort* canceled cancelled revoked broken corrupt* declined \
    disallowed prohibited abandoned";
const ERROR: &str = "fail* error* err denied refused forbidden unauthorized unauthenticated degrad* unhealthy crash* \
    exceeded timeout timedout timed conflict* bad red fault* lost expired unreachable cannot unable violat* \
    noncompliant mismatch* critical exception* missing duplicate* unschedulable unsuccessful insufficient wrong \
    incorrect incompatible orphan* backoff oom* dead stuck panic* unresolvable inaccessible problem* impaired abnormal couldn \
    evicted killed preempted interrupted irreconcilable recoverable exhausted quarantined reverted rolledback \
    inconsistent unresponsive outage erroneous nok notfound";
const PROGRESSING: &str = "progress inprogress queued enqueued init initial requested submitted wait retry requeue* \
    unknown uninitialized upgrade rollout restart bootstrap setup yet delayed deferred throttled \
    ongoing underway";
const NOT_READY: &str = "unavailable unready notready offline down disconnected warning warn yellow partial* outdated \
    outofsync unsynced unbound unresolved unassigned unscheduled incomplete blocked stale drift* deleted terminated \
    inconclusive unstable pressure unapproved amber orange absent removed destroyed superseded sealed frozen \
    gated held hold behind lagging";
const IDLE: &str = "paused suspended stopped hibernated hibernating inactive disabled halted sleeping shutdown off \
    skipped unmanaged ignored dormant poweredoff deactivated";
const HEALTHY: &str = "ready available healthy succe* complete completed compatible running active ok okay green synced synchronized insync \
    reconciled established accepted admitted approved applied bound created deployed installed provisioned configured \
    initialized programmed resolved valid validated verified operational online up exists present connected done \
    finished passed passing stable normal good compliant enforced enabled live alive serving listening working \
    issued published registered attached updated current latest started scheduled generated promoted allocated \
    activated satisfied converged reachable functional standby idle true uptodate inuse inservice steady \
    consistent optimal nominal usable effective unchanged unsealed unlocked pass passes fine yes built sent runnable";
/// Words in -ing that name a thing or a steady state, not a step.
const STEADY: &str = "existing monitoring logging tracing streaming replicating watching polling routing networking \
    binding mapping leading following accepting operating functioning billing messaging alerting peering archiving \
    matching remaining nothing something string during using enforcing forwarding protecting";
/// States that are good news for a whole object, though the words mean nothing in a name or a reason.
pub(super) const STEADY_STATES: &str = "monitoring streaming replicating watching polling leading following accepting \
    operating functioning enforcing forwarding protecting primary secondary leader follower open in use service";
/// Steps that nearly every operator names alike. Other words in -ing are only presumed to be steps.
const COMMON_STEPS: &str = "pending waiting creating updating deleting initializing provisioning reconciling starting \
    stopping terminating installing upgrading deploying progressing processing scaling restarting syncing";
/// Things that are numbered, so that "task 0 failed" is no count.
const NUMBERED: &str = "task broker node shard pod member replica partition container step index instance worker rank";
/// What is an error when denied: `NotFound`, `not allowed`.
const NEEDED: &str = "found exist allowed permitted supported valid authorized compliant satisfiable reachable \
    accepted admitted controlled owned set could can";
/// What shows that a false condition is about a feature that is not in use.
const OPTIONAL: &str = "required needed requested configured enabled applicable used specified defined";

pub(super) fn is_in(list: &str, word: &str) -> bool {
    list.split(' ').any(|entry| entry.strip_suffix('*').map_or(entry == word, |prefix| word.starts_with(prefix)))
}

/// The lower-case words of `CamelCase`, `SNAKE_CASE` or prose; at most 40.
pub(super) struct Words(Vec<String>);

impl Words {
    pub fn of(text: &str) -> Self {
        let text = &text[..text.floor_char_boundary(400)];
        if !text.contains('0') && !text.contains("zero ") {
            return Self::split(text);
        }
        Self::split(&without_zero_counts(text))
    }

    fn split(text: &str) -> Self {
        let letters: Vec<char> = text.chars().collect();
        let mut words = vec![String::new()];
        for (at, letter) in letters.iter().enumerate() {
            let follows_lower = at > 0 && letters[at - 1].is_lowercase();
            let leads_lower = letters.get(at + 1).is_some_and(|next| next.is_lowercase());
            if !letter.is_alphabetic() || (letter.is_uppercase() && (follows_lower || leads_lower)) {
                words.push(String::new());
            }
            if let Some(word) = words.last_mut().filter(|_| letter.is_alphabetic()) {
                word.push(letter.to_ascii_lowercase());
            }
        }
        Self(words.into_iter().filter(|word| !word.is_empty()).take(40).collect())
    }

    pub fn iter(&self) -> impl DoubleEndedIterator<Item = &str> {
        self.0.iter().map(String::as_str)
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn any_in(&self, list: &str) -> bool {
        self.iter().any(|word| is_in(list, word))
    }

    pub fn all_in(&self, list: &str) -> bool {
        self.len() > 0 && self.iter().all(|word| is_in(list, word))
    }

    pub fn starts_in(&self, list: &str) -> bool {
        self.iter().next().is_some_and(|word| is_in(list, word))
    }

    pub fn first_meaning(&self) -> Option<Meaning> {
        meaning_of(self.iter().next()?)
    }

    pub fn ends_in(&self, list: &str) -> bool {
        self.iter().next_back().is_some_and(|word| is_in(list, word))
    }

    /// The words that are not in a list, joined.
    pub fn besides(&self, list: &str) -> String {
        self.iter().filter(|word| !is_in(list, word)).collect()
    }

    /// Whether these words say that something is simply not in use.
    pub fn say_unused(&self) -> bool {
        self.any_in("disabled skipped unused ignored") || (self.any_in("not no") && self.any_in(OPTIONAL))
    }

    /// Whether the text of an error field says that there is none: `nil`, `no errors`, `0 failed`.
    pub fn say_nothing_is_wrong(&self) -> bool {
        let is_denial = self.len() == 2 && self.starts_in("no") && self.ends_in("error* failure* problem* issue*");
        is_denial || self.iter().all(|word| is_in("none nil null ok false n a success succeeded", word))
    }

    /// Whether the vocabulary has these words as bad news or as a step, without guessing from an ending.
    pub fn is_known_not_healthy(&self) -> bool {
        match self.meaning() {
            None | Some(Meaning::Healthy) => false,
            Some(Meaning::Progressing) => self.any_in(PROGRESSING) || self.any_in(COMMON_STEPS) || self.all_in("new"),
            Some(_) => true,
        }
    }

    /// The worst that the words say; `None` if none of them is known.
    pub fn meaning(&self) -> Option<Meaning> {
        let mut meanings = Vec::new();
        let mut denied_for = 0;
        for word in self.iter() {
            if is_in("not no non never without out isn doesn didn hasn", word) {
                // Enough for "not yet fully ready" and "NoPodReady".
                denied_for = 3;
                continue;
            }
            let meaning = match (meaning_of(word), denied_for > 0) {
                (_, true) if is_in(NEEDED, word) => Some(Meaning::Error),
                (_, true) if is_in("sync date", word) => Some(Meaning::NotReady),
                (Some(Meaning::Healthy), true) => Some(Meaning::NotReady),
                (Some(Meaning::Error | Meaning::Fatal), true) => Some(Meaning::Healthy),
                (Some(Meaning::Progressing), true) if word != "yet" => None,
                (None, false) if word == "sync" && self.any_in("in") => Some(Meaning::Healthy),
                (meaning, _) => meaning,
            };
            denied_for = if meaning.is_some() && word != "yet" { 0 } else { denied_for.max(1) - 1 };
            meanings.extend(meaning);
        }
        if self.0.windows(2).any(|pair| is_in("could can", &pair[0]) && is_in("not t", &pair[1])) {
            meanings.push(Meaning::Error);
        }
        let error_phrases = [["rolled", "back"], ["rollback", "complete"], ["back", "off"]];
        if self.0.windows(2).any(|pair| error_phrases.iter().any(|phrase| pair == phrase)) {
            meanings.push(Meaning::Error);
        }
        let is_waiting =
            self.all_in("new") || self.starts_in("wait* awaiting pending") || self.any_in("retry* requeu* yet");
        let is_over = self.ends_in("succe* complete* done finished") && meanings.last() == Some(&Meaning::Healthy);
        match meanings.into_iter().max() {
            Some(Meaning::Fatal) => Some(Meaning::Fatal),
            _ if is_waiting => Some(Meaning::Progressing),
            Some(Meaning::Progressing) if is_over => Some(Meaning::Healthy),
            worst => worst,
        }
    }
}

/// Drops the bad things that a text counts none of: "3 succeeded, 0 failed", "errors: 0".
fn without_zero_counts(text: &str) -> String {
    let spaced = text.replace('=', ": ");
    let mut tokens: Vec<&str> = spaced.split_whitespace().collect();
    let is_bad = |token: &str| Words::split(token).meaning() >= Some(Meaning::NotReady);
    let ends_clause = |token: &str| token.ends_with([',', ';', '.', ')', ']']);
    for at in 0..tokens.len() {
        let token = tokens[at];
        if !["0", "zero"].contains(&token.trim_matches([',', ';', '.', '(', ')', '[', ']'])) {
            continue;
        }
        let before = at.checked_sub(1).map_or("", |before| tokens[before]);
        let is_value = ends_clause(token) || tokens.get(at + 1).is_none_or(|next| next.ends_with(':'));
        if is_value && (before.ends_with(':') || token.starts_with('(')) && is_bad(before) {
            tokens[at - 1] = "";
        } else if !is_value && !is_in(NUMBERED, &before.to_lowercase()) {
            // What is counted may take two words, as in "0 pods failed".
            for counted in tokens.iter_mut().skip(at + 1).take(2) {
                let is_last = ends_clause(counted);
                if is_bad(counted) {
                    *counted = "";
                }
                if is_last {
                    break;
                }
            }
        }
    }
    tokens.join(" ")
}

fn meaning_of(word: &str) -> Option<Meaning> {
    if word.starts_with("failover") {
        return Some(Meaning::Progressing);
    }
    // Words that are run together in lower case, as in `createfailed`.
    if !word.starts_with("no") && ["failed", "failure", "error"].iter().any(|end| word.ends_with(end)) {
        return Some(Meaning::Error);
    }
    let lists = [
        (FATAL, Meaning::Fatal),
        (ERROR, Meaning::Error),
        (PROGRESSING, Meaning::Progressing),
        (NOT_READY, Meaning::NotReady),
        (IDLE, Meaning::Idle),
        (HEALTHY, Meaning::Healthy),
    ];
    let listed = lists.into_iter().find(|(list, _)| is_in(list, word)).map(|(_, meaning)| meaning);
    // `unverified`, `uninstalled`
    let negated = || word.strip_prefix("un").filter(|rest| is_in(HEALTHY, rest)).map(|_| Meaning::NotReady);
    listed
        .or_else(negated)
        .or_else(|| (word.len() > 5 && word.ends_with("ing") && !is_in(STEADY, word)).then_some(Meaning::Progressing))
}
