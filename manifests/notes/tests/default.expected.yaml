---
apiVersion: apps/v1
kind: Deployment
metadata:
  annotations:
    rollcall.dev/restart-on-change: "true"
    rollcall.dev/wave: "2"
  name: example
  namespace: default
spec:
  replicas: 1
  selector:
    matchLabels:
      app: example
  template:
    metadata:
      annotations:
        rollcall.dev/config-digest: e1013c7ff27439a63aa492de47fc5e33
      labels:
        app: example
    spec:
      containers:
        - env:
            - name: PGRST_DB_ANON_ROLE
              value: visitor
            - name: PGRST_OPENAPI_SERVER_PROXY_URI
              value: http://10.96.0.12
            - name: PGRST_DB_URI
              valueFrom:
                secretKeyRef:
                  key: uri
                  name: example-connection
          image: postgrest/postgrest:v12.2.12
          name: postgrest
          readinessProbe:
            httpGet:
              path: /notes?limit=1
              port: 3000
---
apiVersion: v1
kind: Secret
metadata:
  name: example-connection
  namespace: default
stringData:
  uri: postgres://postgres:placeholder-dbPassword@example-db/postgres
---
apiVersion: v1
kind: Service
metadata:
  name: example-db
  namespace: default
spec:
  ports:
    - port: 5432
  selector:
    app: example-db
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  annotations:
    rollcall.dev/recreate: "true"
  name: example-db
  namespace: default
spec:
  selector:
    matchLabels:
      app: example-db
  serviceName: example-db
  template:
    metadata:
      labels:
        app: example-db
    spec:
      containers:
        - env:
            - name: PGDATA
              value: /data/postgres
            - name: POSTGRES_PASSWORD
              valueFrom:
                secretKeyRef:
                  key: dbPassword
                  name: example-generated
          image: postgres:17
          name: postgres
          readinessProbe:
            exec:
              command:
                - pg_isready
                - --host
                - 127.0.0.1
          volumeMounts:
            - mountPath: /data
              name: data
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes:
          - ReadWriteOnce
        resources:
          requests:
            storage: 1Gi
---
apiVersion: batch/v1
kind: Job
metadata:
  annotations:
    rollcall.dev/wave: "1"
  name: example-migration
  namespace: default
spec:
  template:
    spec:
      containers:
        - args:
            - |
              CREATE TABLE IF NOT EXISTS notes (id serial PRIMARY KEY, text text NOT NULL);
              DO 'BEGIN CREATE ROLE visitor; EXCEPTION WHEN duplicate_object THEN NULL; END';
              GRANT SELECT, INSERT ON notes TO visitor;
              GRANT USAGE ON notes_id_seq TO visitor;
          command:
            - psql
            - "$(URI)"
            - --set=ON_ERROR_STOP=1
            - --command
          env:
            - name: URI
              valueFrom:
                secretKeyRef:
                  key: uri
                  name: example-connection
          image: postgres:17
          name: psql
      restartPolicy: Never
---
apiVersion: v1
kind: Service
metadata:
  name: example
  namespace: default
spec:
  ports:
    - port: 80
      targetPort: 3000
  selector:
    app: example
---
apiVersion: v1
kind: Secret
metadata:
  annotations:
    rollcall.dev/keep: "true"
  name: example-generated
  namespace: default
stringData:
  dbPassword: placeholder-dbPassword
  restart.salt: placeholder
