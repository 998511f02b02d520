package dvspark;

import java.lang.reflect.Field;
import java.lang.reflect.InvocationTargetException;
import java.lang.reflect.Method;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;

/** Reaches private members, and the connectors' classes, which may be absent when this compiles. */
final class Reflect {
  private static final Map METHODS = new ConcurrentHashMap();

  /** Calls the one public method that takes these arguments. It throws what that throws. */
  static Object call(Object target, String name, Object... arguments) throws Exception {
    for (Object named : methodsNamed(target.getClass(), name)) {
      Method method = (Method) named;
      if (takes(method, arguments)) {
        try {
          return method.invoke(target, arguments);
        } catch (InvocationTargetException failure) {
          throw failure.getCause() instanceof Exception ? (Exception) failure.getCause() : failure;
        }
      }
    }
    throw new NoSuchMethodException(target.getClass().getName() + "." + name);
  }

  /** Java copies all of a class's methods for each look, and Scala's classes have hundreds. */
  private static List methodsNamed(Class owner, String name) {
    Object key = Arrays.asList(new Object[] {owner, name});
    if (!METHODS.containsKey(key)) {
      List named = new ArrayList();
      for (Method method : owner.getMethods()) {
        if (method.getName().equals(name)) {
          method.setAccessible(true);
          named.add(method);
        }
      }
      METHODS.put(key, named);
    }
    return (List) METHODS.get(key);
  }

  private static boolean takes(Method method, Object[] arguments) {
    if (method.getParameterCount() != arguments.length) {
      return false;
    }
    Class[] types = method.getParameterTypes();
    for (int i = 0; i < types.length; i++) {
      if (arguments[i] != null && !types[i].isPrimitive() && !types[i].isInstance(arguments[i])) {
        return false;
      }
    }
    return true;
  }

  /** Follows accessors, as in {@code "operations.current"}. */
  static Object get(Object target, String path) throws Exception {
    for (String name : path.split("\\.")) {
      target = call(target, name, new Object[0]);
    }
    return target;
  }

  static Object field(Object target, String name) throws Exception {
    for (Class owner = target.getClass(); owner != null; owner = owner.getSuperclass()) {
      for (Field field : owner.getDeclaredFields()) {
        if (field.getName().equals(name) || field.getName().endsWith("$$" + name)) {
          field.setAccessible(true);
          return field.get(target);
        }
      }
    }
    throw new NoSuchFieldException(target.getClass().getName() + "." + name);
  }

  /** A class from the jar that `neighbour` came from. */
  static Class type(Object neighbour, String name) throws Exception {
    return Class.forName(name, true, neighbour.getClass().getClassLoader());
  }

  static Object scalaObject(Object neighbour, String name) throws Exception {
    return type(neighbour, name + "$").getField("MODULE$").get(null);
  }

  static boolean isExactly(Object value, String className) {
    return value.getClass().getName().equals(className);
  }

  static boolean isA(Object value, String className) {
    for (Class owner = value.getClass(); owner != null; owner = owner.getSuperclass()) {
      if (owner.getName().equals(className)) {
        return true;
      }
    }
    return false;
  }

  static boolean isFrom(Object value, String packageName) {
    return value.getClass().getName().startsWith(packageName + ".");
  }
}
