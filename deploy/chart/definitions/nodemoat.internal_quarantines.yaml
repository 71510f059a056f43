---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.23.0
  name: quarantines.nodemoat.internal
spec:
  group: nodemoat.internal
  names:
    categories:
    - nodemoat
    kind: Quarantine
    listKind: QuarantineList
    plural: quarantines
    singular: quarantine
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[?(@.type=="Isolated")].status
      name: Isolated
      type: string
    - jsonPath: .spec.pods
      name: Pods
      type: string
    - jsonPath: .status.conditions[?(@.type=="PodsRemoved")].reason
      name: Progress
      type: string
    - jsonPath: .status.remainingPods
      name: Remaining
      type: integer
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .spec.reason
      name: Reason
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: |-
          Quarantine cuts off the node that it is named after. Delete it to lift.
          It is in force until it is gone, also while a finalizer holds it.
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
            default: {}
            description: QuarantineSpec says why, and what becomes of the node's pods.
            properties:
              pods:
                default: Evict
                description: |-
                  Pods may be changed at any time. Keep deletes nothing, Evict respects
                  disruption budgets, and ForceDelete waits neither for them nor for the kubelet.
                enum:
                - Keep
                - Evict
                - ForceDelete
                type: string
              reason:
                description: Reason is for people. The node is not told it.
                maxLength: 1024
                type: string
            type: object
          status:
            description: QuarantineStatus is what the controller has done.
            properties:
              conditions:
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
              exposure:
                description: Exposure is what the node could read when it was cut
                  off.
                properties:
                  accounts:
                    description: Accounts are those that it could act as, the most
                      dangerous first.
                    items:
                      description: ExposedAccount is a ServiceAccount or, with no
                        namespace, the kubelet's user.
                      properties:
                        access:
                          description: Access is how a node could act as an account.
                          type: string
                        name:
                          type: string
                        namespace:
                          type: string
                        reach:
                          description: Reach is what RBAC gives it beyond the node,
                            the most dangerous first.
                          items:
                            description: Reach is one power of an account.
                            properties:
                              bindings:
                                description: Bindings give the power.
                                items:
                                  type: string
                                type: array
                              omittedBindings:
                                description: OmittedBindings likewise.
                                format: int32
                                type: integer
                              omittedScopes:
                                description: OmittedScopes counts those that did not
                                  fit.
                                format: int32
                                type: integer
                              power:
                                description: Power is a way off the node.
                                type: string
                              scopes:
                                description: Scopes are NAMESPACE/NAME, with * for
                                  any. What has no namespace is NAME alone.
                                items:
                                  type: string
                                type: array
                            required:
                            - bindings
                            - power
                            - scopes
                            type: object
                          type: array
                        unbound:
                          description: Unbound is set if one of the UnboundTokens
                            is this account's.
                          type: boolean
                      required:
                      - access
                      - name
                      type: object
                    type: array
                  omitted:
                    description: Omitted counts the entries that did not fit.
                    properties:
                      accounts:
                        format: int32
                        type: integer
                      secrets:
                        format: int32
                        type: integer
                      unboundTokens:
                        format: int32
                        type: integer
                      unknowns:
                        format: int32
                        type: integer
                    type: object
                  pods:
                    description: Pods counts the pods that were bound to the node,
                      without mirror pods.
                    format: int32
                    type: integer
                  secrets:
                    description: Secrets were the node's to read. They are taken from
                      references, so some may not exist.
                    items:
                      description: ExposedSecret is a Secret to rotate.
                      properties:
                        name:
                          type: string
                        namespace:
                          type: string
                        via:
                          description: Via is one object that refers to it, as Pod/NAME,
                            PersistentVolume/NAME or NodeConfig/NAME.
                          type: string
                      required:
                      - name
                      - namespace
                      - via
                      type: object
                    type: array
                  time:
                    format: date-time
                    type: string
                  unboundTokens:
                    description: UnboundTokens name no node, so a quarantine does
                      not hold them.
                    items:
                      description: UnboundToken is a Secret of type kubernetes.io/service-account-token.
                      properties:
                        account:
                          type: string
                        inferred:
                          description: Inferred is set if the Secret's type was not
                            seen, but only its name.
                          type: boolean
                        namespace:
                          type: string
                        secret:
                          type: string
                        via:
                          description: Via is what refers to the Secret, or the account
                            that may read it.
                          type: string
                      required:
                      - account
                      - namespace
                      - secret
                      - via
                      type: object
                    type: array
                  unknowns:
                    description: Unknowns are what could not be read.
                    items:
                      type: string
                    type: array
                required:
                - time
                type: object
              pods:
                description: Pods are the first 250 of those, the blocked ones first.
                items:
                  description: QuarantinedPod is a pod whose Secrets the node can
                    still read.
                  properties:
                    message:
                      description: Message names the budget, error or finalizers that
                        hold the pod.
                      type: string
                    name:
                      type: string
                    namespace:
                      type: string
                    state:
                      description: PodState is why a pod is still there.
                      type: string
                  required:
                  - name
                  - namespace
                  - state
                  type: object
                type: array
                x-kubernetes-list-type: atomic
              remainingPods:
                description: RemainingPods counts the pods that are still bound to
                  the node.
                format: int32
                type: integer
              takenLabels:
                additionalProperties:
                  type: string
                description: TakenLabels are given back to the Node when the quarantine
                  is lifted.
                type: object
            type: object
        type: object
    served: true
    storage: true
    subresources:
      status: {}
