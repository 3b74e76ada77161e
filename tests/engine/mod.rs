//! The controller on a real API server, one file for each behaviour.

mod causes;
mod channels;
mod crd_hints;
mod example;
mod install;
mod kinds;
mod real_nodes;
mod repeated;
mod requests;
mod stability;
