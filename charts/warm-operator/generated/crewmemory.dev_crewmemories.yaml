---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    controller-gen.kubebuilder.io/version: v0.23.0
    helm.sh/resource-policy: keep
    kustomize.toolkit.fluxcd.io/prune: disabled
  name: crewmemories.crewmemory.dev
spec:
  group: crewmemory.dev
  names:
    categories:
    - warm
    kind: CrewMemory
    listKind: CrewMemoryList
    plural: crewmemories
    singular: crewmemory
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.inputDim
      name: Dim
      type: integer
    - jsonPath: .spec.maxTopK
      name: Max-Top-K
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
    - jsonPath: .status.url
      name: URL
      priority: 1
      type: string
    - jsonPath: .status.image
      name: Image
      priority: 1
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: 'CrewMemory is a memory service for crews: one warm-server, with
          its volume and certificate.'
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
            description: CrewMemorySpec describes one memory service.
            properties:
              embedder:
                description: Embedder names the model with which crews embed. The
                  engine itself runs no model. Immutable.
                properties:
                  model:
                    description: Model is the provider's name for the model, such
                      as text-embedding-3-large.
                    maxLength: 253
                    pattern: ^[A-Za-z0-9@/][A-Za-z0-9@/:._+-]*$
                    type: string
                  provider:
                    description: Provider is CrewAI's name for the provider, such
                      as openai.
                    maxLength: 63
                    pattern: ^[a-z0-9][a-z0-9_-]*$
                    type: string
                required:
                - model
                - provider
                type: object
              image:
                description: |-
                  Image is the warm-server image. Without it the engine starts on the operator's default,
                  and keeps the image that it last served with. Changing it restarts the pod.
                maxLength: 1024
                type: string
              inputDim:
                description: |-
                  InputDim is the length of every vector. It defaults to that of a well-known
                  embedder.model. Immutable.
                format: int32
                maximum: 65536
                minimum: 1
                type: integer
              maxTopK:
                default: 100
                description: MaxTopK is the most results that one query may ask for.
                  Changing it restarts the pod.
                format: int32
                maximum: 10000
                minimum: 1
                type: integer
              resources:
                description: |-
                  Resources are the engine's requests and limits. By default it requests 100m of CPU and
                  128Mi of memory, with no limits. Changing them restarts the pod.
                properties:
                  limits:
                    additionalProperties:
                      anyOf:
                      - type: integer
                      - type: string
                      pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                      x-kubernetes-int-or-string: true
                    description: Limits are the most that the container may use.
                    type: object
                  requests:
                    additionalProperties:
                      anyOf:
                      - type: integer
                      - type: string
                      pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                      x-kubernetes-int-or-string: true
                    description: Requests are what the scheduler reserves.
                    type: object
                type: object
              storage:
                default: {}
                description: Storage says where the records are kept.
                properties:
                  volume:
                    default: {}
                    description: Volume keeps them in SQLite files on a PersistentVolumeClaim,
                      which outlives the CrewMemory.
                    properties:
                      size:
                        anyOf:
                        - type: integer
                        - type: string
                        default: 5Gi
                        description: |-
                          Size is the storage to request. It can be raised if the storage class allows that.
                          A claim never shrinks, so lowering it has no effect.
                        pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                        x-kubernetes-int-or-string: true
                        x-kubernetes-validations:
                        - message: size must be at least 1Mi; give a unit, as in 5Gi
                          rule: isQuantity(string(self)) && !quantity(string(self)).isLessThan(quantity('1Mi'))
                      storageClassName:
                        description: StorageClassName defaults to the cluster's default
                          class. Immutable.
                        maxLength: 253
                        type: string
                    type: object
                    x-kubernetes-validations:
                    - message: storageClassName is immutable
                      rule: has(self.storageClassName) == has(oldSelf.storageClassName)
                        && (!has(self.storageClassName) || self.storageClassName ==
                        oldSelf.storageClassName)
                type: object
            type: object
            x-kubernetes-validations:
            - message: 'the vectors'' dimension is needed: set inputDim, or name a
                well-known model in embedder'
              rule: has(self.inputDim) || has(self.embedder)
            - message: 'the dimension of embedder.model is not known: set inputDim'
              rule: has(self.inputDim) || !has(self.embedder) || self.embedder.model
                in ['text-embedding-3-large', 'text-embedding-3-small', 'text-embedding-ada-002',
                'all-MiniLM-L6-v2', 'all-mpnet-base-v2', 'embed-english-v3.0', 'embed-multilingual-v3.0']
            - message: 'embedder.model cannot produce vectors of this inputDim: leave
                inputDim out to use the model''s own'
              rule: '!has(self.inputDim) || !has(self.embedder) || [{''text-embedding-3-large'':
                [1, 3072], ''text-embedding-3-small'': [1, 1536], ''text-embedding-ada-002'':
                [1536, 1536], ''all-MiniLM-L6-v2'': [384, 384], ''all-mpnet-base-v2'':
                [768, 768], ''embed-english-v3.0'': [1024, 1024], ''embed-multilingual-v3.0'':
                [1024, 1024]}].all(known, !(self.embedder.model in known) || (known[self.embedder.model][0]
                <= self.inputDim && self.inputDim <= known[self.embedder.model][1]))'
            - message: 'inputDim is immutable: stored vectors cannot change their
                length'
              rule: has(self.inputDim) == has(oldSelf.inputDim) && (!has(self.inputDim)
                || self.inputDim == oldSelf.inputDim)
            - message: 'embedder is immutable: vectors of two models cannot be compared'
              rule: has(self.embedder) == has(oldSelf.embedder) && (!has(self.embedder)
                || self.embedder == oldSelf.embedder)
          status:
            default:
              observedGeneration: -1
            description: CrewMemoryStatus is the observed state of a CrewMemory.
            properties:
              conditions:
                description: Conditions are Ready, Reconciling and Stalled.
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
              image:
                description: Image is the image with which the engine last served.
                type: string
              inputDim:
                description: InputDim is the length of every vector.
                format: int32
                type: integer
              observedGeneration:
                description: ObservedGeneration is the generation that the conditions
                  describe.
                format: int64
                type: integer
              url:
                description: URL is the engine's address within the cluster.
                type: string
            type: object
        required:
        - spec
        type: object
        x-kubernetes-validations:
        - message: the name must begin with a letter and have at most 58 characters
            and no dots, because the Service is named after it
          rule: self.metadata.name.matches('^[a-z][a-z0-9-]{0,57}$')
    served: true
    storage: true
    subresources:
      status: {}
