---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    controller-gen.kubebuilder.io/version: v0.23.0
    helm.sh/resource-policy: keep
    kustomize.toolkit.fluxcd.io/prune: disabled
  name: memoryrestores.crewmemory.dev
spec:
  group: crewmemory.dev
  names:
    categories:
    - warm
    kind: MemoryRestore
    listKind: MemoryRestoreList
    plural: memoryrestores
    singular: memoryrestore
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.crewMemoryRef.name
      name: CrewMemory
      type: string
    - jsonPath: .status.totals.tenants
      name: Tenants
      type: integer
    - jsonPath: .status.totals.restored
      name: Restored
      type: integer
    - jsonPath: .status.totals.records
      name: Records
      type: integer
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].message
      name: Status
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .spec.tenant
      name: Tenant
      priority: 1
      type: string
    - jsonPath: .spec.ifNotEmpty
      name: If-Not-Empty
      priority: 1
      type: string
    - jsonPath: .status.job
      name: Job
      priority: 1
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: |-
          MemoryRestore loads backups into one tenant of a CrewMemory, or into all of them. It runs once, as a Job. If it is
          deleted and created again with the same name and spec, it leaves alone the tenants that it has restored, unless
          their stores have been lost since.
        properties:
          apiVersion:
            description: |-
              APIVersion defines the versioned schema of this representation of an object.
              Servers should convert recognized schemas to the latest internal value, and
              may reject unrecognized values.
              More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#resources
            type: string
          kind:
            description: |-
              Kind is a string value representing the REST resource this object represents.
              Servers may infer this from the endpoint the client submits requests to.
              Cannot be updated.
              In CamelCase.
              More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#types-kinds
            type: string
          metadata:
            type: object
          spec:
            description: MemoryRestoreSpec says which backups to load, and into which
              tenants. All of it is immutable.
            properties:
              allTenants:
                description: |-
                  AllTenants restores every tenant that has backups, whether or not it has a MemoryTenant. It leaves out the
                  backups from before a tenant was erased.
                type: boolean
              backup:
                description: |-
                  Backup is the id of the backup to load, such as 20260301T030002.417Z, or STORE/ID. With neither backup nor
                  before, the newest is loaded.
                maxLength: 1024
                pattern: ^([A-Za-z0-9._=-]+/)*[0-9]{8}T[0-9]{6}[.][0-9]{3}Z([.][a-z]+)*$
                type: string
              before:
                description: Before chooses the last backup at or before a time, such
                  as 2026-03-01T09:30:00Z.
                format: date-time
                pattern: ^2[0-9]{3}-[0-9]{2}-[0-9]{2}T[0-9]{2}:[0-9]{2}:[0-9]{2}([.][0-9]{1,9})?(Z|[+-][01][0-9]:[0-5][0-9])$
                type: string
              crewMemoryRef:
                description: CrewMemoryRef names the CrewMemory, in the same namespace,
                  to restore into.
                properties:
                  name:
                    description: Name is the CrewMemory's name.
                    maxLength: 58
                    pattern: ^[a-z]([a-z0-9-]*[a-z0-9])?$
                    type: string
                required:
                - name
                type: object
              ifNotEmpty:
                default: Refuse
                description: |-
                  IfNotEmpty says what happens to a tenant that holds records. Refuse leaves it as it is, and fails. Replace
                  gives it the backup's records alone, which can be undone for a day. Merge adds the records that it lacks.
                enum:
                - Refuse
                - Replace
                - Merge
                type: string
              onlyMissing:
                description: OnlyMissing skips the tenants that have a store, even
                  an empty one. It is for recovering from a loss.
                type: boolean
              source:
                description: Source says whose backups to read, and where they are,
                  if they are not the tenant's own.
                properties:
                  crewMemory:
                    description: CrewMemory is the name of the CrewMemory that made
                      them. It defaults to crewMemoryRef.name.
                    pattern: ^[a-z0-9-]{1,58}$
                    type: string
                  namespace:
                    description: |-
                      Namespace is where the backups were made. It defaults to the MemoryRestore's own. The credentials always come
                      from the MemoryRestore's own namespace.
                    pattern: ^[a-z0-9-]{1,63}$
                    type: string
                  s3:
                    description: |-
                      S3 says where they are. Each field defaults to that in the CrewMemory's backup.s3. If the CrewMemory has none,
                      endpoint and bucket are needed, with secretRef or serviceAccountName.
                    properties:
                      bucket:
                        description: Bucket is the name of the bucket.
                        pattern: ^[A-Za-z0-9][A-Za-z0-9._-]{1,61}[A-Za-z0-9]$
                        type: string
                      endpoint:
                        description: Endpoint is the service's URL, as a pod reaches
                          it.
                        maxLength: 512
                        type: string
                        x-kubernetes-validations:
                        - message: endpoint must be an http or https URL with no path
                            or user, such as https://s3.eu-west-1.amazonaws.com
                          rule: self.matches('^https?://[]A-Za-z0-9[][]A-Za-z0-9._:[-]*/?$')
                      prefix:
                        description: Prefix is what comes before the namespace in
                          the objects' names. It may be "".
                        maxLength: 512
                        pattern: ^[A-Za-z0-9._=/-]*$
                        type: string
                        x-kubernetes-validations:
                        - message: prefix must have no . or .. between its slashes
                          rule: '!self.matches(''(^|/)[.][.]?(/|$)'')'
                      region:
                        description: Region is the bucket's region. With another endpoint
                          it has no default, and the service is asked for it.
                        maxLength: 63
                        pattern: ^[A-Za-z0-9._-]*$
                        type: string
                      secretRef:
                        description: SecretRef names a Secret with the same entries
                          as backup.s3.secretRef. Its key need only list and read.
                        properties:
                          name:
                            description: Name is the Secret's name. The Secret must
                              have the label crewmemory.dev/usable=true.
                            maxLength: 253
                            pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                            type: string
                        required:
                        - name
                        type: object
                    type: object
                  serviceAccountName:
                    description: |-
                      ServiceAccountName names the ServiceAccount whose workload identity reads them, in place of the one in the
                      CrewMemory's backup. It must have the label crewmemory.dev/usable=true.
                    maxLength: 253
                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                    type: string
                  tenant:
                    description: Tenant is the tenant that they are of. It defaults
                      to spec.tenant.
                    pattern: ^[A-Za-z0-9_-]{1,64}$
                    type: string
                type: object
              tenant:
                description: Tenant names the one MemoryTenant to restore.
                pattern: ^[a-z0-9-]{1,63}$
                type: string
            required:
            - crewMemoryRef
            type: object
            x-kubernetes-validations:
            - message: 'the spec is immutable: create a MemoryRestore with another
                name'
              rule: self == oldSelf
            - message: 'set either tenant, or allTenants: true'
              rule: has(self.tenant) != (has(self.allTenants) && self.allTenants)
            - message: set backup or before, not both
              rule: '!has(self.backup) || !has(self.before)'
            - message: 'backup names a backup of one tenant: with allTenants, use
                before'
              rule: has(self.tenant) || !has(self.backup)
            - message: source.tenant needs tenant
              rule: has(self.tenant) || !has(self.source) || !has(self.source.tenant)
            - message: 'onlyMissing leaves nothing to replace or merge: leave ifNotEmpty
                out'
              rule: '!has(self.onlyMissing) || !self.onlyMissing || self.ifNotEmpty
                == ''Refuse'''
          status:
            default:
              observedGeneration: -1
            description: MemoryRestoreStatus is the progress of a MemoryRestore, and
              then its outcome.
            properties:
              conditions:
                description: |-
                  Conditions are Ready, Reconciling and Stalled, and NearlyFull while that is true. A CrewMemory also has
                  Thrashing while that is true and, with spec.backup, BackedUp.
                items:
                  description: Condition contains details for one aspect of the current
                    state of this API Resource.
                  properties:
                    lastTransitionTime:
                      description: |-
                        lastTransitionTime is the last time the condition transitioned from one status to another.
                        This should be when the underlying condition changed.  If that is not known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: |-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      maxLength: 32768
                      type: string
                    observedGeneration:
                      description: |-
                        observedGeneration represents the .metadata.generation that the condition was set based upon.
                        For instance, if .metadata.generation is currently 12, but the .status.conditions[x].observedGeneration is 9, the condition is out of date
                        with respect to the current state of the instance.
                      format: int64
                      minimum: 0
                      type: integer
                    reason:
                      description: |-
                        reason contains a programmatic identifier indicating the reason for the condition's last transition.
                        Producers of specific condition types may define expected values and meanings for this field,
                        and whether the values are considered a guaranteed API.
                        The value should be a CamelCase string.
                        This field may not be empty.
                      maxLength: 1024
                      minLength: 1
                      pattern: ^[A-Za-z]([A-Za-z0-9_,:]*[A-Za-z0-9_])?$
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      maxLength: 316
                      pattern: ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?(([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9])$
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              finishedAt:
                description: FinishedAt is when the restore succeeded or failed. After
                  that it never runs again.
                format: date-time
                type: string
              job:
                description: Job is the name of the restore's Job, once that has been
                  made.
                type: string
              observedGeneration:
                description: ObservedGeneration is the generation that the conditions
                  describe.
                format: int64
                type: integer
              startedAt:
                description: StartedAt is when the Job was made.
                format: date-time
                type: string
              tenants:
                description: Tenants describes each tenant, by name. Of more than
                  1,000, it keeps first those that failed or are under way.
                items:
                  description: TenantRestore is one tenant's part of a restore.
                  properties:
                    backup:
                      description: Backup is the id of the backup that is used.
                      type: string
                    bytes:
                      description: Bytes is their size.
                      format: int64
                      type: integer
                    loaded:
                      description: Loaded is the number of the backup's records that
                        the tenant gained.
                      format: int64
                      type: integer
                    message:
                      description: Message says why the tenant is skipped, refused,
                        failed or being tried again.
                      type: string
                    name:
                      description: Name is the tenant's name.
                      type: string
                    percent:
                      description: Percent is how much of the backup has been sent,
                        while the state is Restoring.
                      format: int64
                      type: integer
                    records:
                      description: Records is the number that the tenant held afterwards.
                        It is more than loaded only after a merge.
                      format: int64
                      type: integer
                    replaced:
                      description: Replaced describes what the tenant held before,
                        which kubectl warm undo puts back.
                      properties:
                        bytes:
                          description: Bytes is their size.
                          format: int64
                          type: integer
                        expiresAt:
                          description: ExpiresAt is when it is erased.
                          format: date-time
                          type: string
                        records:
                          description: Records counts its documents and notes.
                          format: int64
                          type: integer
                        replacedAt:
                          description: ReplacedAt is when it was replaced.
                          format: date-time
                          type: string
                        store:
                          description: Store is its id.
                          type: string
                      required:
                      - bytes
                      - expiresAt
                      - records
                      - replacedAt
                      - store
                      type: object
                    state:
                      description: State is the tenant's progress, or its outcome.
                      enum:
                      - Pending
                      - Restoring
                      - Restored
                      - Skipped
                      - Refused
                      - Failed
                      type: string
                    store:
                      description: Store is the id of the tenant's store afterwards.
                      type: string
                  required:
                  - name
                  - state
                  type: object
                type: array
                x-kubernetes-list-type: atomic
              totals:
                description: Totals counts all the tenants, including any that tenants
                  leaves out.
                properties:
                  failed:
                    description: Failed is the number that failed or were refused.
                    format: int64
                    type: integer
                  records:
                    description: Records is the number of records that have been loaded.
                    format: int64
                    type: integer
                  restored:
                    description: Restored is the number that have been restored.
                    format: int64
                    type: integer
                  skipped:
                    description: Skipped is the number that needed no restore.
                    format: int64
                    type: integer
                  tenants:
                    description: Tenants is the number of tenants to restore.
                    format: int64
                    type: integer
                required:
                - failed
                - records
                - restored
                - skipped
                - tenants
                type: object
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources:
      status: {}
