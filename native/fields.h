// Copies the unsigned members of a C struct to and from a JavaScript object, by a table.
#pragma once

#include <napi.h>

#include <cstddef>
#include <initializer_list>

namespace rdma {

struct Field {
  const char* name;
  size_t offset;
  size_t size;
  int mask = 0;  // the attribute-mask bit that announces this member, where there is one
};

using Fields = std::initializer_list<Field>;

#define RDMA_MEMBER(type, member) offsetof(type, member), sizeof(std::declval<type>().member)

Napi::Object FieldsToJs(Napi::Env env, const void* source, Fields fields);

// Copies the properties that are defined, and returns their mask bits.
int FieldsFromJs(const Napi::Object& source, void* target, Fields fields);

// Copies the members whose bit is in `mask`.
void CopyFields(const void* source, void* target, Fields fields, int mask);

}  // namespace rdma
