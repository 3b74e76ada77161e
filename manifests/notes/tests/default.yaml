observedState: {address: 10.96.0.12}
