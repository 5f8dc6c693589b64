# The example crew, for the tenant of ../quickstart.yaml. It meets the Pod Security level "restricted".
# Build the image from the Dockerfile beside this file, and put its name below.
apiVersion: batch/v1
kind: Job
metadata:
  name: offline-crew
spec:
  template:
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: crew
          image: offline-crew:0.3.0
          args: ["Remember this: Deploys go out on Friday."]
          env:
            - {name: WARM_BINDING_DIR, value: /var/run/warm}
            # CrewAI keeps task outputs in a local file, wherever its memory is.
            - {name: HOME, value: /tmp}
            - {name: CREWAI_STORAGE_DIR, value: /tmp/crewai}
          resources:
            requests: {cpu: 100m, memory: 512Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: memory, mountPath: /var/run/warm, readOnly: true}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: memory
          secret: {secretName: acme-memory, defaultMode: 0440}
        - name: tmp
          emptyDir: {}
