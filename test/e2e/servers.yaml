# PostgreSQL and an S3 server, for all tests. servers_test.go makes their Secret.
apiVersion: v1
kind: Pod
metadata:
  name: postgres
  labels: {app: postgres}
spec:
  serviceAccountName: servers
  terminationGracePeriodSeconds: 1
  securityContext: {runAsUser: 65534, runAsGroup: 65534}
  containers:
    - name: postgres
      image: localhost/postgres:dev
      # As under CloudNativePG, the role app owns the database app and is no superuser.
      command:
        - sh
        - -ec
        - |
          initdb --auth-local=peer --auth-host=scram-sha-256 --encoding=UTF8 --no-locale --no-sync
          echo 'host app app all scram-sha-256' >"$PGDATA/pg_hba.conf"
          printf '%s\n' "CREATE ROLE app LOGIN PASSWORD '$PASSWORD'" 'CREATE DATABASE app OWNER app' |
            postgres --single -F -c exit_on_error=on postgres
          umask 077
          printf '%s' "$TLS_CERT" >"$PGDATA/server.crt"
          printf '%s' "$TLS_KEY" >"$PGDATA/server.key"
          exec postgres -c 'listen_addresses=*' -c unix_socket_directories= -c max_connections=200 -c ssl=on
      env:
        - {name: PGDATA, value: /data/postgres}
        - name: PASSWORD
          valueFrom: {secretKeyRef: {name: servers, key: password}}
        - name: TLS_CERT
          valueFrom: {secretKeyRef: {name: servers, key: tls.crt}}
        - name: TLS_KEY
          valueFrom: {secretKeyRef: {name: servers, key: tls.key}}
      # With no request it would starve beside a busy crew.
      resources:
        requests: {cpu: 200m}
      readinessProbe:
        tcpSocket: {port: 5432}
        periodSeconds: 1
      volumeMounts:
        - {name: data, mountPath: /data}
  volumes:
    - {name: data, emptyDir: {}}
---
apiVersion: v1
kind: Service
metadata:
  name: postgres-rw
spec:
  selector: {app: postgres}
  ports: [{port: 5432}]
---
apiVersion: v1
kind: Pod
metadata:
  name: s3
  labels: {app: s3}
spec:
  serviceAccountName: servers
  terminationGracePeriodSeconds: 1
  securityContext: {runAsUser: 65534, runAsGroup: 65534}
  # SeaweedFS would take the Service's S3_PORT for a flag.
  enableServiceLinks: false
  containers:
    - name: s3
      image: localhost/seaweedfs:dev
      command:
        - weed
        - -logtostderr
        - server
        - -dir=/tmp
        - -ip=127.0.0.1
        - -ip.bind=127.0.0.1
        - -master.peers=none
        - -master.telemetry=false
        - -volume.minFreeSpace=0
        - -s3
        - -s3.ip.bind=0.0.0.0
        - -s3.iam=false
        - -s3.port.iceberg=0
        - -s3.config=/secret/s3.json
        - -s3.cert.file=/secret/tls.crt
        - -s3.key.file=/secret/tls.key
      workingDir: /tmp
      env:
        - {name: WEED_MASTER_VOLUME_GROWTH_COPY_1, value: "1"}
      resources:
        requests: {cpu: 100m}
      ports: [{name: s3, containerPort: 8333}]
      volumeMounts:
        - {name: data, mountPath: /tmp}
        - {name: secret, mountPath: /secret}
  volumes:
    - {name: data, emptyDir: {}}
    - {name: secret, secret: {secretName: servers}}
---
apiVersion: v1
kind: Service
metadata:
  name: s3
spec:
  selector: {app: s3}
  ports: [{port: 443, targetPort: s3}]
