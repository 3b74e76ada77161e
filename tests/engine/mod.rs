//! The controller on a real API server, one file for each behaviour.

mod causes;
mod channels;
mod example;
mod install;
mod kinds;
mod real_nodes;
mod requests;
