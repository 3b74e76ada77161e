use super::*;

fn entry(version: u64) -> Entry<()> {
    Entry { index: "owner".into(), serial: next_serial(), from_first_listing: false, value: (), version }
}

/// Plays steps such as `w5` (the watch shows version 5), `d5` (its deletion), `a5` (an answer to us),
/// `f0` (we remove it), `s0` and `e5` (a listing starts and ends), and returns the version then held.
fn play(steps: &str) -> Option<u64> {
    let mut contents = Contents::default();
    for step in steps.split(' ') {
        let version = step[1..].parse().unwrap();
        match &step[..1] {
            "w" => drop(contents.observe("k", version, Some(entry(version)))),
            "d" => drop(contents.observe("k", version, None)),
            "a" => drop(contents.cache_answer("k", entry(version))),
            "f" => contents.forget("k", contents.entries["k"].serial),
            "s" => contents.start_listing(),
            _ => drop(contents.end_listing(version)),
        }
    }
    assert_eq!(contents.by_index.len(), contents.entries.len());
    contents.entries.get("k").map(|entry| entry.version)
}

#[tokio::test(start_paused = true)]
async fn it_is_live_only_with_a_watch_and_remembers_a_recovery() {
    let shared = Arc::new(Shared::<()>::new(Box::new(|_| None), Box::new(|_, _| {})));
    let resource = Resource::known("v1", "Pod", "pods");
    let store = Store {
        resource,
        started_at: Instant::now(),
        shared: shared.clone(),
        _watch: super::super::Supervisor::default().spawn("nothing", async {}),
    };
    let listed = |refusal| Update::ListEnded("1".to_owned(), refusal);
    let lost = Error::NoAnswer("lost".to_owned());
    for (update, live, live_throughout) in [
        (listed(None), true, true),
        (Update::Broken(lost.clone()), false, false),
        (listed(Some(lost.clone())), false, false),
        (listed(None), true, false),
        (listed(None), true, true),
        (Update::Broken(lost), false, false),
        (Update::Resumed, true, false),
    ] {
        let before = Instant::now();
        tokio::time::advance(Duration::from_secs(1)).await;
        shared.update(update);
        assert_eq!((store.is_live(), store.is_live_since(before)), (live, live_throughout));
    }
}

#[test]
fn the_newest_knowledge_wins_whichever_way_it_came() {
    for (steps, expected) in [
        ("w1 a5 w3", Some(5)),
        ("w7 a5", Some(7)),
        ("w5 d6 a5", None),
        ("w1 a9 d6", Some(9)),
        ("a5 d6", None),
        ("a5 f0 w3 w5", None),
        ("a5 f0 w5 d6 w7", Some(7)),
        ("a5 f0 a9 w5 d6", Some(9)),
        ("w5 s0 f0 w5 e8", None),
        ("w90 f0 s0 w7 e8", Some(7)),
        ("w3 s0 e8", None),
        ("s0 a9 e8", Some(9)),
        ("s0 a9 w7 e8", Some(9)),
        ("w90 s0 w7 e8", Some(7)),
    ] {
        assert_eq!(play(steps), expected, "{steps}");
    }
}
