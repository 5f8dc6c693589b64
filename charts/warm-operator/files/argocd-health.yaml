# Health checks for Argo CD, as a patch of its ConfigMap:
#
#   kubectl patch configmap argocd-cm --namespace argocd --patch-file argocd-health.yaml
#
# It has no kind, so that kubectl apply cannot replace your other settings with it.
data:
  resource.customizations.health.crewmemory.dev_CrewMemory: &health |
    local status = obj.status or {}
    local conditions = {}
    for _, condition in ipairs(status.conditions or {}) do
      conditions[condition.type] = condition
    end

    local function is(conditionType, value)
      return conditions[conditionType] ~= nil and conditions[conditionType].status == value
    end

    local function explain(conditionType)
      return conditions[conditionType].reason .. ": " .. (conditions[conditionType].message or "")
    end

    if conditions.Ready == nil or status.observedGeneration ~= obj.metadata.generation then
      return {status = "Progressing", message = "the operator has not yet seen this spec"}
    end

    -- These leave the health alone, or they would stop the sync of crews that can still run.
    local message = explain("Ready")
    if is("NearlyFull", "True") then
      message = message .. "; " .. explain("NearlyFull")
    end
    if is("Thrashing", "True") then
      message = message .. "; " .. explain("Thrashing")
    end
    if is("BackedUp", "False") then
      message = message .. "; " .. explain("BackedUp")
    end

    local health = "Progressing"
    if is("Stalled", "True") then
      health = "Degraded"
    elseif is("Ready", "True") then
      health = "Healthy"
    elseif conditions.Ready.reason == "Hibernated" and not is("Reconciling", "True") then
      health = status.missingData and "Degraded" or "Suspended"
    end
    return {status = health, message = message}
  resource.customizations.health.crewmemory.dev_MemoryTenant: *health
  resource.customizations.health.crewmemory.dev_MemoryRestore: *health
