-- Runs before every health script: takes away what could escape the sandbox or outlast the time
-- limit, and adds what scripts written for gopher-lua expect.

local os_library, check_time, rehearse = ...
local error, load, next, pcall, rawget, rawset, select = error, load, next, pcall, rawget, rawset, select
local setmetatable, tostring, type = setmetatable, tostring, type
local sort = table.sort

_G.dofile, _G.loadfile = nil, nil

function _G.print() end

function _G.collectgarbage() end

-- Running out of time is an error like any other, so whatever catches errors looks at the clock.
local function in_time(...)
  check_time()
  return ...
end

function _G.load(chunk, name)
  return in_time(load(chunk, name, "t"))
end

function _G.pcall(...)
  return in_time(pcall(...))
end

-- Lua stops counting instructions inside an error handler or a finalizer. So the handler runs
-- afterwards, and finalizers, which gopher-lua lacks, are dropped.
local function handle(handler, ok, ...)
  if ok then
    return true, ...
  end
  return false, select(2, in_time(pcall(handler, ...)))
end

function _G.xpcall(body, handler)
  return handle(handler, in_time(pcall(body)))
end

function _G.setmetatable(value, metatable)
  if type(metatable) == "table" then
    rawset(metatable, "__gc", nil)
  end
  return setmetatable(value, metatable)
end

-- See `patterns.rs`.
for name, every in next, string and { find = false, match = false, gmatch = true, gsub = true } or {} do
  local search, sub = string[name], string.sub
  string[name] = function(subject, pattern, ...)
    local kind = type(subject)
    if kind ~= "string" and kind ~= "number" then
      error("bad argument #1 to " .. name .. " (string expected, got " .. kind .. ")", 2)
    end
    local start, plain = ...
    if not (name == "find" and plain) then
      rehearse(start and not every and sub(subject, start) or subject, pattern, every)
    end
    return search(subject, pattern, ...)
  end
end

local modules = { os = os_library, table = table, string = string, math = math }

function _G.require(name)
  return modules[name] or error("module " .. tostring(name) .. " not found", 2)
end

-- Lua 5.1's library.

_G.loadstring, _G.unpack = _G.load, table.unpack

function table.getn(list)
  if type(list) ~= "table" then
    error("bad argument #1 to getn (table expected, got " .. type(list) .. ")", 2)
  end
  return #list
end

function table.maxn(list)
  local largest = 0
  for key in next, list do
    if type(key) == "number" and key > largest then
      largest = key
    end
  end
  return largest
end

if string then
  _G.os, string.gfind, string.dump, math.mod = os_library, string.gmatch, nil, math.fmod
  local log = math.log
  function math.log10(number)
    return log(number, 10)
  end
end

-- gopher-lua visits keys in the order in which they were set, and Lua 5.2 in one that changes from
-- run to run, which would make messages flap. `dialect.rs` turns `= {}` into a call of `__ordered`,
-- whose tables remember the order. The keys of any other table are sorted.

local ranks = {}

local ordered = {
  __newindex = function(map, key, value)
    rawset(map, key, value)
    if type(key) == "string" then
      local rank = ranks[map]
      rank.count = rank.count + 1
      rank.of[key] = rank.of[key] or rank.count
    end
  end,
}

function _G.__ordered()
  local map = setmetatable({}, ordered)
  ranks[map] = { count = 0, of = {} }
  return map
end

function _G.pairs(map)
  if type(map) ~= "table" then
    error("bad argument #1 to pairs (table expected, got " .. type(map) .. ")", 2)
  end
  local keys, names, others = {}, {}, {}
  for key in next, map do
    local group = type(key) == "number" and keys or type(key) == "string" and names or others
    group[#group + 1] = key
  end
  sort(keys)
  local rank = ranks[map] and ranks[map].of
  sort(names, rank and function(a, b)
    local first, second = rank[a] or 0, rank[b] or 0
    return first < second or first == second and a < b
  end)
  for _, group in next, { names, others } do
    for index = 1, #group do
      keys[#keys + 1] = group[index]
    end
  end
  local index = 0
  return function()
    while index < #keys do
      index = index + 1
      local key = keys[index]
      local value = rawget(map, key)
      if value ~= nil then
        return key, value
      end
    end
  end, map
end
