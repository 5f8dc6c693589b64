# What release 0.1.0 applied for a CrewMemory "research" with inputDim 3 and these resources, less its owner.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: research-warm
  labels: &labels {app.kubernetes.io/managed-by: warm-operator, app.kubernetes.io/component: engine, crewmemory.dev/crew-memory: research}
spec:
  replicas: 1
  strategy: {type: Recreate}
  selector: {matchLabels: *labels}
  template:
    metadata:
      labels: {<<: *labels, app.kubernetes.io/name: warm-server}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: warm-server
          image: warm-server:0.1.0
          args:
            - --input-dim=3
            - --max-top-k=100
            - --bind=:8443
            - --data-dir=/data
            - --keys-file=/etc/warm/keys/keys.json
            - --tls-cert=/etc/warm/tls/tls.crt
            - --tls-key=/etc/warm/tls/tls.key
          ports: [{name: https, protocol: TCP, containerPort: 8443}]
          resources: {requests: {cpu: 100m}, limits: {memory: 256Mi}}
          livenessProbe: {httpGet: {scheme: HTTPS, port: https, path: /healthz}, timeoutSeconds: 5, periodSeconds: 10, failureThreshold: 6}
          readinessProbe: {httpGet: {scheme: HTTPS, port: https, path: /readyz}, timeoutSeconds: 5, periodSeconds: 2, failureThreshold: 5}
          securityContext: {allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: {drop: [ALL]}}
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: keys, mountPath: /etc/warm/keys, readOnly: true}
            - {name: tls, mountPath: /etc/warm/tls, readOnly: true}
      volumes:
        - {name: data, persistentVolumeClaim: {claimName: research-warm}}
        - {name: keys, secret: {secretName: research-warm-keys, defaultMode: 0440}}
        - {name: tls, secret: {secretName: research-warm-tls, defaultMode: 0440}}
