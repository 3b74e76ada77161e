# A REST API for notes, on a PostgreSQL database of its own.
version: 0.1.0

values:
  type: object
  properties:
    replicas:
      type: integer
      default: 1
      minimum: 0
      description: How many pods serve the API.
    storage:
      type: string
      default: 1Gi
      description: The size of the database's volume.

generated:
  dbPassword: {length: 32}

observedState:
  - field: address
    child: {kind: Service, name: "{{ parent.name }}"}
    value: spec.clusterIP
