---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    controller-gen.kubebuilder.io/version: v0.23.0
    helm.sh/resource-policy: keep
    kustomize.toolkit.fluxcd.io/prune: disabled
  name: memorytenants.crewmemory.dev
spec:
  group: crewmemory.dev
  names:
    categories:
    - warm
    kind: MemoryTenant
    listKind: MemoryTenantList
    plural: memorytenants
    singular: memorytenant
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.crewMemoryRef.name
      name: CrewMemory
      type: string
    - jsonPath: .status.secretName
      name: Secret
      type: string
    - jsonPath: .status.records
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
    - jsonPath: .status.bytes
      name: Bytes
      priority: 1
      type: integer
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: |-
          MemoryTenant is an isolated store in a CrewMemory, with its own API key. Its name is the
          tenant's id. A CrewMemory holds up to 1,000.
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
            description: MemoryTenantSpec describes one tenant.
            properties:
              crewMemoryRef:
                description: CrewMemoryRef names the CrewMemory, in the same namespace,
                  that holds the tenant. Immutable.
                properties:
                  name:
                    description: Name is the CrewMemory's name.
                    maxLength: 58
                    pattern: ^[a-z]([a-z0-9-]*[a-z0-9])?$
                    type: string
                required:
                - name
                type: object
                x-kubernetes-validations:
                - message: crewMemoryRef is immutable
                  rule: self == oldSelf
              deletionPolicy:
                default: Retain
                description: |-
                  DeletionPolicy says what happens to the records when the MemoryTenant is deleted. Retain keeps them for a
                  later tenant of the same name. Delete erases them. The keys stop working either way.
                enum:
                - Retain
                - Delete
                type: string
              key:
                description: Key says where the tenant's key comes from, and when
                  it is rotated. Changing it restarts no pod.
                properties:
                  generation:
                    description: Generation rotates the keys that the operator made,
                      each time you raise it. Lowering it changes no key.
                    format: int64
                    minimum: 0
                    type: integer
                  overlap:
                    description: |-
                      Overlap is how long a replaced key keeps working, such as 90m. It defaults to 24h, and 0s revokes the key at
                      once. Lowering it also applies to keys that are already replaced. Raising it does not.
                    maxLength: 32
                    type: string
                    x-kubernetes-validations:
                    - message: overlap must be from 0s to 8760h, in h, m and s, such
                        as 48h or 1h30m
                      rule: self.matches('^([0-9]{1,7}([.][0-9]+)?(h|m|s))+$') &&
                        duration(self) <= duration('8760h')
                  secretRef:
                    description: |-
                      SecretRef names a Secret with a key of your own, of 24 to 512 visible ASCII characters. To rotate the key,
                      change the value in that Secret.
                    properties:
                      key:
                        default: WARM_API_KEY
                        description: Key is the entry's name.
                        maxLength: 253
                        pattern: ^[-._a-zA-Z0-9]+$
                        type: string
                      name:
                        description: Name is the Secret's name. The Secret must have
                          the label crewmemory.dev/usable=true.
                        maxLength: 253
                        pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                        type: string
                    required:
                    - name
                    type: object
                type: object
              quota:
                description: Quota limits what the tenant may store and how often
                  it may call. Changing it restarts no pod.
                properties:
                  bytes:
                    anyOf:
                    - type: integer
                    - type: string
                    description: Bytes is the most space that the records' ids, text,
                      metadata and vectors may take, such as 1Gi.
                    pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE][-+]?[0-9]{1,2}))?$
                    x-kubernetes-int-or-string: true
                    x-kubernetes-validations:
                    - message: bytes must be from 1 to 1Pi, such as 500Mi
                      rule: isQuantity(string(self)) && !quantity(string(self)).isLessThan(quantity('1'))
                        && !quantity(string(self)).isGreaterThan(quantity('1Pi'))
                  records:
                    description: Records is the most documents and notes that the
                      tenant may hold.
                    format: int64
                    minimum: 1
                    type: integer
                  requestsPerSecond:
                    description: RequestsPerSecond limits the rate of requests. A
                      burst may use one second's allowance at once.
                    format: int32
                    maximum: 1000000
                    minimum: 1
                    type: integer
                type: object
              readOnlySecretName:
                description: |-
                  ReadOnlySecretName, if set, makes a second Secret of this name, with a key that can only read. Changing or
                  removing it deletes the old Secret and revokes its key.
                maxLength: 253
                pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                type: string
              retention:
                description: Retention says how long unused memories and history are
                  kept. Changing it restarts no pod.
                properties:
                  history:
                    anyOf:
                    - type: integer
                    - type: string
                    description: |-
                      History is how long the memories that a run has replaced or removed are kept, so that the run can be reverted.
                      It defaults to 7d, and 0 keeps none. Lowering it also erases what is already kept.
                    x-kubernetes-int-or-string: true
                    x-kubernetes-validations:
                    - message: history must be 0, or a duration in d, h, m and s with
                        at most 9999 days, such as 30d or 12h
                      rule: 'type(self) == int ? self == 0 : self != '''' && self.matches(''^(0|([0-9]{1,4}([.][0-9]{1,2})?d)?([0-9]{1,5}([.][0-9]{1,2})?h)?([0-9]{1,7}m)?([0-9]{1,8}s)?)$'')'
                  unusedFor:
                    anyOf:
                    - type: integer
                    - type: string
                    description: |-
                      UnusedFor erases the memories that have been neither written nor recalled for this long, such as 90d, together
                      with their history. It never erases knowledge or notes. It defaults to 0, which keeps memories for ever.
                    x-kubernetes-int-or-string: true
                    x-kubernetes-validations:
                    - message: unusedFor must be 0, or a duration in d, h, m and s
                        with at most 9999 days, such as 90d or 1d12h
                      rule: 'type(self) == int ? self == 0 : self != '''' && self.matches(''^(0|([0-9]{1,4}([.][0-9]{1,2})?d)?([0-9]{1,5}([.][0-9]{1,2})?h)?([0-9]{1,7}m)?([0-9]{1,8}s)?)$'')'
                type: object
              secretName:
                description: |-
                  SecretName is the name of the Secret that the operator makes for the tenant's crews. It defaults to
                  <name>-memory. Immutable.
                maxLength: 253
                pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                type: string
            required:
            - crewMemoryRef
            type: object
            x-kubernetes-validations:
            - message: secretName is immutable
              rule: has(self.secretName) == has(oldSelf.secretName) && (!has(self.secretName)
                || self.secretName == oldSelf.secretName)
          status:
            default:
              observedGeneration: -1
            description: MemoryTenantStatus is the observed state of a MemoryTenant.
            properties:
              bytes:
                default: 0
                description: Bytes is the size of the records, as the quota counts
                  it. It is refreshed together with records.
                format: int64
                type: integer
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
              expired:
                description: |-
                  Expired says what retention.unusedFor has erased. It is absent until a memory expires, and is refreshed
                  together with records.
                properties:
                  lastAt:
                    description: LastAt is when the last of them were erased.
                    format: date-time
                    type: string
                  memories:
                    description: Memories counts all that have expired from the tenant's
                      store.
                    format: int64
                    type: integer
                required:
                - lastAt
                - memories
                type: object
              keyGeneration:
                description: KeyGeneration is the last key.generation whose rotation
                  has finished.
                format: int64
                type: integer
              observedGeneration:
                description: ObservedGeneration is the generation that the conditions
                  describe.
                format: int64
                type: integer
              oldKeysExpireAt:
                description: OldKeysExpireAt is when the last replaced key stops working.
                  It is absent if no replaced key still works.
                format: date-time
                type: string
              records:
                default: 0
                description: Records counts the tenant's documents and notes. It is
                  refreshed at most once a minute.
                format: int64
                type: integer
              schema:
                description: |-
                  Schema is the PostgreSQL schema that holds the records. It is absent if they are on a volume, or if the
                  CrewMemory has been refused that schema.
                type: string
              secretName:
                description: SecretName is the name of the tenant's Secret, once it
                  exists.
                type: string
            type: object
        required:
        - spec
        type: object
        x-kubernetes-validations:
        - message: the name must have at most 63 characters and no dots, because it
            is the tenant's id
          rule: self.metadata.name.matches('^[a-z0-9-]{1,63}$')
        - message: readOnlySecretName must differ from the name of the tenant's other
            Secret
          rule: '!has(self.spec.readOnlySecretName) || self.spec.readOnlySecretName
            != (has(self.spec.secretName) ? self.spec.secretName : self.metadata.name
            + ''-memory'')'
        - message: key.secretRef must name a Secret of your own, and not one that
            is made for the tenant
          rule: '!has(self.spec.key) || !has(self.spec.key.secretRef) || !(self.spec.key.secretRef.name
            in [has(self.spec.secretName) ? self.spec.secretName : self.metadata.name
            + ''-memory'', has(self.spec.readOnlySecretName) ? self.spec.readOnlySecretName
            : ''-''])'
    served: true
    storage: true
    subresources:
      status: {}
